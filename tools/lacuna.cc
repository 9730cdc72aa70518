// The `lacuna` program.
#include <lacuna/models/command.h>

int main(int argc, char** argv) { return lacuna::models::run_command(argc, argv); }
