#pragma once

#include <iostream>
#include <string_view>
#include <vector>

template <class Number>
void print(std::string_view title, const std::vector<Number>& numbers) {
  std::cout << title;
  for (const Number number : numbers) std::cout << ' ' << number;
  std::cout << '\n';
}

inline void print(std::string_view title, double number) { print(title, std::vector{number}); }
