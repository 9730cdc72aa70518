// scorer MODEL FILE prints a prediction for each line of a file, from four threads that share one model.
#include <lacuna/models/predictor.h>

#include <cstdio>
#include <fstream>
#include <future>
#include <stdexcept>

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: scorer MODEL FILE");
  const auto predictor = lacuna::models::Predictor::load(argv[1]);

  std::ifstream file(argv[2]);
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  if (lines.empty()) throw std::runtime_error(std::string(argv[2]) + " is missing or empty");
  const lacuna::models::LineLayout layout = predictor.layout(lines.front());
  if (layout.has_header()) lines.erase(lines.begin());

  // Each line is a request of its own, as it would be in a service.
  const auto score = [&](size_t first, size_t last) {
    std::vector<double> scores;
    for (size_t i = first; i < last; ++i) {
      for (const double prediction : predictor.predict_lines(layout, lines[i])) scores.push_back(prediction);
    }
    return scores;
  };
  constexpr size_t kThreads = 4;
  std::vector<std::future<std::vector<double>>> parts(kThreads);
  for (size_t i = 0; i < kThreads; ++i)
    parts[i] = std::async(std::launch::async, score, lines.size() * i / kThreads, lines.size() * (i + 1) / kThreads);
  for (auto& part : parts) {
    for (const double prediction : part.get()) std::printf("%.9g\n", prediction);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "scorer: %s\n", error.what());
  return 1;
}
