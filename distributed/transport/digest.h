// The digest is in graph/system/, where io/ can reach it too.
#pragma once

#include "graph/system/digest.h"
