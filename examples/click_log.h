// The default data of the click examples.
#pragma once

#include <lacuna/lacuna.h>
#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>

/// Generated clicks, with the label "clicked". Each kind of user likes one kind of ad, and all like cheap things.
inline void write_click_log(const std::string& path, int rows) {
  std::mt19937 random(1);
  std::normal_distribution<double> normal;
  std::ofstream file(path);
  file << "clicked,user,ad,site,price\n" << std::fixed;
  for (int row = 0; row < rows; ++row) {
    const auto user = random() % 200, ad = random() % 50, site = random() % 20;
    const double log_price = normal(random);
    const double log_odds = (user % 4 == ad % 4 ? 2 : -2) + (site % 2 == 0 ? 0.3 : -0.3) - 0.5 * log_price;
    const bool clicked = std::bernoulli_distribution(1 / (1 + std::exp(-log_odds)))(random);
    file << clicked << ",user" << user << ",ad" << ad << ",site" << site << ',' << std::exp(log_price) << '\n';
  }
}

/// The file of a command line "FILE LABEL [NUMERIC_COLUMN...]", or without one, a generated log.
inline lacuna::io::Dataset read_clicks(int argc, char** argv) {
  if (argc == 2) throw lacuna::Error(std::string("usage: ") + argv[0] + " [FILE.csv LABEL [NUMERIC_COLUMN...]]");
  lacuna::io::SchemaOptions options{
      .label = "clicked", .format = lacuna::io::Format::CSV, .min_count = 2, .keep_numbers = true};
  if (argc > 2) {
    options.label = argv[2];
    options.numeric.assign(argv + 3, argv + argc);
    return {{argv[1]}, options};
  }
  const std::string path = std::filesystem::temp_directory_path() / ("clicks_" + std::to_string(getpid()) + ".csv");
  write_click_log(path, 50'000);
  lacuna::io::Dataset generated({path}, options);
  std::filesystem::remove(path);
  return generated;
}
