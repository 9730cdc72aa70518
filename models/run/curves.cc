#include "models/run/curves.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>

namespace lacuna::models {
namespace {

constexpr double kLeft = 70, kRight = 700, kTop = 50, kBottom = 370;

/// From values to pixels, widened to round numbers.
class Axis {
 public:
  Axis(double low, double high, double first_pixel, double last_pixel)
      : first_pixel_(first_pixel), last_pixel_(last_pixel) {
    const double span = std::max({high - low, 1e-3 * std::abs(high), 1e-30});
    const double power = std::pow(10, std::floor(std::log10(span / 5)));
    step_ = power * (span <= 8 * power ? 1 : span <= 16 * power ? 2 : span <= 40 * power ? 5 : 10);
    first_ = std::floor(low / step_);
    steps_ = std::max(1, static_cast<int>(std::ceil(high / step_ - 1e-9) - first_));
  }

  double pixel(double value) const { return std::lerp(first_pixel_, last_pixel_, (value / step_ - first_) / steps_); }
  std::vector<double> ticks() const {
    std::vector<double> values;
    for (int i = 0; i <= steps_; ++i) values.push_back((first_ + i) * step_);
    return values;
  }

 private:
  double first_pixel_;
  double last_pixel_;
  double step_;
  double first_;
  int steps_;
};

struct Line {
  std::string_view name;
  std::string_view colour;
  std::vector<CurvePoint> points;
  bool has_dots = false;
};

/// A ranking's losses and NDCGs cannot share an axis. The NDCGs are plotted if there is a curve of them.
bool plots_ndcg(const Curves& curves) { return curves.task == io::Task::RANKING && !curves.held_out.empty(); }

std::vector<Line> lines_of(const Curves& curves) {
  const bool has_test = curves.test && (curves.task != io::Task::RANKING || plots_ndcg(curves));
  const auto training = [&](const Curve& curve) {
    std::vector<CurvePoint> points = plots_ndcg(curves) ? std::vector<CurvePoint>() : curve.points();
    for (CurvePoint& point : points)
      point.loss = curves.task != io::Task::REGRESSION ? point.loss : std::sqrt(point.loss);
    return points;
  };
  std::vector<Line> lines{{"trial: training", "#e8b35a", training(curves.trial)},
                          {curves.has_validation ? "validation" : "trial: held out", "#d55e00", curves.held_out, true},
                          {"training", "#0072b2", training(curves.final)},
                          {"test", "#009e73", has_test ? std::vector{*curves.test} : std::vector<CurvePoint>(), true}};
  std::erase_if(lines, [](const Line& line) { return line.points.empty(); });
  return lines;
}

void draw_axes(std::string& svg, const Axis& across, const Axis& up, std::string_view measure) {
  const auto out = std::back_inserter(svg);
  for (const double tick : up.ticks()) {
    fmt::format_to(out,
                   R"(<path d="M{} {:.1f}H{}" stroke="#ddd"/><text x="{}" y="{:.1f}" text-anchor="end">{:g}</text>)"
                   "\n",
                   kLeft, up.pixel(tick), kRight, kLeft - 6, up.pixel(tick) + 4, tick);
  }
  for (const double tick : across.ticks()) {
    fmt::format_to(
        out,
        R"(<path d="M{0:.1f} {1}V{2}" stroke="#ddd"/><text x="{0:.1f}" y="{3}" text-anchor="middle">{4:g}</text>)"
        "\n",
        across.pixel(tick), kTop, kBottom, kBottom + 18, tick);
  }
  fmt::format_to(out,
                 R"(<text x="{}" y="{}" text-anchor="middle">epochs</text>)"
                 "\n",
                 (kLeft + kRight) / 2, kBottom + 40);
  fmt::format_to(out,
                 R"(<text x="10" y="{}">{}</text>)"
                 "\n",
                 kTop - 22, measure);
}

void draw_line(std::string& svg, const Line& line, const Axis& across, const Axis& up, double legend_x) {
  const auto out = std::back_inserter(svg);
  fmt::format_to(out,
                 R"(<g fill="{0}"><text x="{1}" y="{2}" font-weight="bold">{3}</text>)"
                 "\n",
                 line.colour, legend_x, kTop - 22, line.name);
  std::string corners;
  for (const auto [epoch, loss] : line.points) {
    corners += fmt::format("{:.1f},{:.1f} ", across.pixel(epoch), up.pixel(loss));
    if (!line.has_dots && line.points.size() > 1) continue;
    fmt::format_to(out,
                   R"(<circle cx="{:.1f}" cy="{:.1f}" r="4"><title>epoch {:g}: {:.4f}</title></circle>)"
                   "\n",
                   across.pixel(epoch), up.pixel(loss), epoch, loss);
  }
  fmt::format_to(out,
                 R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="1.5"/></g>)"
                 "\n",
                 corners, line.colour);
}

}  // namespace

void Curve::add(CurvePoint step) {
  constexpr size_t kMostStretches = 64;
  const auto join = [](Stretch& into, const Stretch& more) {
    into = {{into.total.epoch + more.total.epoch, into.total.loss + more.total.loss}, into.steps + more.steps};
  };
  if (stretches_.size() == kMostStretches && stretches_.back().steps == steps_in_stretch_) {
    for (size_t i = 0; i < kMostStretches / 2; ++i) join(stretches_[i] = stretches_[2 * i], stretches_[2 * i + 1]);
    stretches_.resize(kMostStretches / 2);
    steps_in_stretch_ *= 2;
  }
  if (stretches_.empty() || stretches_.back().steps == steps_in_stretch_) stretches_.emplace_back();
  join(stretches_.back(), {step, 1});
}

std::vector<CurvePoint> Curve::points() const {
  std::vector<CurvePoint> means;
  for (const auto& [total, steps] : stretches_)
    means.push_back({total.epoch / static_cast<double>(steps), total.loss / static_cast<double>(steps)});
  return means;
}

std::string to_svg(const Curves& curves) {
  const std::vector<Line> lines = lines_of(curves);
  double last_epoch = lines.empty() ? 1 : 0;
  double highest = lines.empty() ? 1 : 0;
  double lowest = lines.empty() ? 0 : std::numeric_limits<double>::infinity();
  for (const Line& line : lines) {
    for (const auto [epoch, loss] : line.points) {
      last_epoch = std::max(last_epoch, epoch);
      lowest = std::min(lowest, loss);
      highest = std::max(highest, loss);
    }
  }
  const Axis across(0, last_epoch, kLeft, kRight);
  const Axis up(lowest, highest, kBottom, kTop);
  std::string svg =
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="730" height="425" font-family="Helvetica, Arial, sans-serif" font-size="13">)"
      "\n"
      R"(<rect width="100%" height="100%" fill="white"/>)"
      "\n";
  draw_axes(svg, across, up,
            plots_ndcg(curves)                    ? "NDCG@10"
            : curves.task != io::Task::REGRESSION ? "log loss"
                                                  : "RMSE");
  for (size_t i = 0; i < lines.size(); ++i) draw_line(svg, lines[i], across, up, 170 + 135 * static_cast<double>(i));
  return svg + "</svg>\n";
}

}  // namespace lacuna::models
