#include "ops/stored/records.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <type_traits>
#include <utility>

#include "graph/dim_algebra.h"
#include "graph/settings.h"

namespace lacuna::detail {
namespace {

using Json = nlohmann::json;

constexpr size_t kLongestText = 4096, kMostTerms = 256, kMostFactors = 16, kMostScopes = 256;

// Writing.

std::string json_of(bool flag) { return flag ? "true" : "false"; }
std::string json_of(std::integral auto number) { return fmt::to_string(number); }
std::string json_of(const std::optional<int64_t>& number) { return json_of(number.value_or(0)); }

/// JSON has no infinity, and a reader takes -0 for the integer 0.
std::string json_of(double number) {
  if (std::isnan(number)) return "\"nan\"";
  if (std::isinf(number)) return fmt::format("\"{}\"", number);
  return number == 0 && std::signbit(number) ? "-0.0" : fmt::to_string(number);
}

/// The fewest digits that give the number back when they are read as a double.
std::string json_of(float number) {
  const std::string digits = fmt::to_string(number);
  double read = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), read);
  return json_of(static_cast<float>(read) == number ? read : double{number});
}

std::string json_of(const std::string& text) {
  try {
    return Json(text).dump();
  } catch (const Json::type_error&) {
    throw Error(
        fmt::format("the text {} is not UTF-8", Json(text).dump(-1, ' ', false, Json::error_handler_t::replace)));
  }
}

std::string json_of(const Dim& dim) {
  if (dim.is_constant()) return json_of(dim.value());
  if (const std::optional<std::string> symbol = as_symbol(dim)) return json_of(*symbol);
  std::string text;
  for (const auto& [symbols, coefficient] : DimAlgebra::terms(dim).terms) {
    text.append(text.empty() ? "[[" : ",[").append(json_of(coefficient));
    for (const std::string& symbol : symbols) text.append(",").append(json_of(symbol));
    text += "]";
  }
  return text + "]";
}

template <class T>
std::string json_of(const std::vector<T>& list) {
  std::string text = "[";
  for (const T& element : list) text.append(text.size() > 1 ? "," : "").append(json_of(element));
  return text + "]";
}

std::string json_of_field(const OpSetting::Choice& choice) { return json_of(std::string(choice.name())); }
std::string json_of_field(const auto* field) { return json_of(*field); }

std::vector<std::string> json_members(const OpSettings& fields) {
  std::vector<std::string> members;
  for (const OpSetting& each : fields) {
    if (!is_set(each)) continue;
    members.push_back(json_of(std::string(each.name)) + ":" +
                      std::visit([](const auto& field) { return json_of_field(field); }, each.field));
  }
  return members;
}

// Reading. Null stands for a field that was left out.

void expect_json(bool holds, std::string_view what) {
  if (!holds) throw Error(fmt::format("must be {}", what));
}

void read_json(const Json& json, bool& flag) {
  expect_json(json.is_null() || json.is_boolean(), "true or false");
  flag = json.is_boolean() && json.get<bool>();
}

template <std::integral Integer>
void read_json(const Json& json, Integer& number) {
  expect_json(json.is_number_integer(), "a whole number");
  const bool fits = json.is_number_unsigned() ? std::in_range<Integer>(json.get<uint64_t>())
                                              : std::in_range<Integer>(json.get<int64_t>());
  if (!fits) throw Error(fmt::format("cannot be {}", json.dump()));
  number = json.get<Integer>();
}

void read_json(const Json& json, std::optional<int64_t>& number) {
  number.reset();
  if (!json.is_null()) read_json(json, number.emplace());
}

template <std::floating_point Real>
void read_json(const Json& json, Real& number) {
  using Limits = std::numeric_limits<Real>;
  if (json == "nan") {
    number = Limits::quiet_NaN();
  } else if (json == "inf" || json == "-inf") {
    number = json == "inf" ? Limits::infinity() : -Limits::infinity();
  } else {
    expect_json(json.is_number(), "a number");
    number = static_cast<Real>(json.get<double>());
    expect_json(std::isfinite(number), "within the range of float32");
  }
}

void read_json(const Json& json, std::string& text) {
  expect_json(json.is_null() || json.is_string(), "a text");
  text = json.is_null() ? "" : json.get<std::string>();
  if (text.size() > kLongestText) throw Error(fmt::format("is past the limit of {} bytes", kLongestText));
}

Dim read_symbol(const Json& json) {
  std::string name;
  read_json(json, name);
  return Dim::symbol(name);
}

void read_json(const Json& json, Dim& dim) {
  int64_t number = 0;
  if (json.is_string()) {
    dim = read_symbol(json);
  } else if (!json.is_array()) {
    read_json(json, number);
    dim = number;
  } else {
    expect_json(json.size() <= kMostTerms, "a sum of at most 256 terms");
    std::vector<Dim> terms;
    for (const Json& term : json) {
      expect_json(term.is_array() && !term.empty() && term.size() <= kMostFactors + 1,
                  "made of terms that are a number and at most 16 symbols");
      read_json(term[0], number);
      terms.emplace_back(number);
      for (size_t i = 1; i < term.size(); ++i) terms.back() = terms.back() * read_symbol(term[i]);
    }
    dim = sum_of(terms);
  }
}

template <class T>
void read_json(const Json& json, std::vector<T>& list) {
  expect_json(json.is_array(), "a list");
  if constexpr (std::is_same_v<T, Dim>) expect_json(json.size() <= kMaxRank, "a shape of at most 8 axes");
  list.resize(json.size());
  for (size_t i = 0; i < list.size(); ++i) read_json(json[i], list[i]);
  if constexpr (std::is_same_v<T, Dim>) require_simple(list);
}

void read_field(const Json& json, auto* field) { read_json(json, *field); }

void read_field(const Json& json, const OpSetting::Choice& choice) {
  std::string name;
  read_json(json, name);
  const auto found = std::ranges::find(choice.names, name);
  if (found == choice.names.end()) throw Error(fmt::format("must be one of \"{}\"", fmt::join(choice.names, "\", \"")));
  choice.set(choice.field, found - choice.names.begin());
}

/// Removes a member from an object, and returns it.
Json take_member(Json& object, std::string_view name) {
  const auto found = object.find(name);
  if (found == object.end()) return nullptr;
  Json member = std::move(*found);
  object.erase(found);
  return member;
}

void read_members(Json& object, const OpSettings& fields) {
  for (const OpSetting& each : fields) {
    const Json member = take_member(object, each.name);
    try {
      std::visit([&](const auto& field) { read_field(member, field); }, each.field);
    } catch (const Error& error) {
      throw Error(fmt::format("\"{}\": {}", each.name, member.is_null() ? "is missing" : error.what()));
    }
  }
}

}  // namespace

void require_simple(const Shape& shape) {
  size_t terms = 1;
  for (const Dim& dim : shape) {
    if (dim.is_constant()) continue;
    const auto& sum = DimAlgebra::terms(dim).terms;
    terms *= sum.size();
    if (terms > kMostTerms ||
        std::ranges::any_of(sum, [](const auto& term) { return term.first.size() > kMostFactors; }))
      throw Error("a shape is past the limit of 256 terms, or of 16 symbols in a term");
  }
}

std::string write_record(const OpSettings& fields, const std::vector<std::string>& scope, const OpSettings& settings) {
  std::vector<std::string> members = json_members(fields);
  if (!scope.empty()) members.push_back("\"scope\":" + json_of(scope));
  if (const std::vector<std::string> inner = json_members(settings); !inner.empty())
    members.push_back(fmt::format("\"settings\":{{{}}}", fmt::join(inner, ",")));
  return fmt::format("{{{}}}\n", fmt::join(members, ","));
}

struct Record::Parsed {
  Json fields;
  Json settings;
};

Record::Record(std::string_view line) {
  // The deepest value is a term of a dimension of a shape among the settings. Only the line and its settings are
  // objects.
  int objects = 0;
  const auto refuse_nesting = [&](int depth, Json::parse_event_t event, const Json& /*value*/) {
    objects += event == Json::parse_event_t::object_start ? 1 : 0;
    if (depth > 5 || objects > 2) throw Error("it is nested too deeply");
    return true;
  };
  Json fields = Json::parse(line, refuse_nesting, false);
  // The parser stops at a zero byte.
  if (!fields.is_object() || line.find('\0') != std::string_view::npos) throw Error("it is not a JSON object");
  Json settings = take_member(fields, "settings");
  if (!settings.is_null() && !settings.is_object()) throw Error("\"settings\": must be an object");
  parsed_ = std::make_unique<Parsed>(Parsed{std::move(fields), std::move(settings)});
}

Record::~Record() = default;

void Record::read(const OpSettings& fields) { read_members(parsed_->fields, fields); }
void Record::read_settings(const OpSettings& settings) { read_members(parsed_->settings, settings); }

std::vector<std::string> Record::read_scope() {
  const Json names = take_member(parsed_->fields, "scope");
  std::vector<std::string> scope;
  try {
    expect_json(names.size() <= kMostScopes, "at most 256 names");
    if (!names.is_null()) read_json(names, scope);
  } catch (const Error& error) {
    throw Error(fmt::format("\"scope\": {}", error.what()));
  }
  return scope;
}

void Record::finish() const {
  for (const Json* rest : {&parsed_->fields, &parsed_->settings}) {
    if (!rest->empty())
      throw Error(fmt::format("\"{:.100}\" is not known to this version of Lacuna", rest->begin().key()));
  }
}

}  // namespace lacuna::detail
