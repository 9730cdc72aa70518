// The lines of generated click logs. The seed decides which rows are drawn, not who likes what, so logs with different
// seeds can serve as training and test files.
#pragma once

#include <cstdint>
#include <string>

namespace lacuna::click_log {

/// The first line of the CSV that `append_row` continues. The label is the column "clicked".
std::string header();
/// With a `lifetime`, the ids drift: each user and each ad gives way to a new one after that many rows, at a time of
/// its own.
void append_row(std::string& out, uint64_t seed, int64_t row, int64_t lifetime = 0);

/// Criteo's layout has no header. A row is a label, 13 counts and 26 hexadecimal categories, with tabs between them.
/// Some cells are empty. With a `lifetime`, the categories of the columns with 1,000 values or more drift.
void append_criteo_row(std::string& out, uint64_t seed, int64_t row, int64_t lifetime = 0);

}  // namespace lacuna::click_log
