#include "ops/ragged/segments.h"

#include <optional>
#include <string>

namespace lacuna::detail {

Bags find_bags(const Value& x) {
  const std::optional<std::string> symbol = x.shape().empty() ? std::nullopt : as_symbol(x.shape()[0]);
  const Nodes& nodes = Access::nodes(x.graph());
  const std::string name = symbol ? symbol->substr(0, symbol->rfind('.')) : "";
  if (!nodes.has_name(name)) return {};
  const Value found = Access::value(x.graph(), nodes.named(name));
  return found.is<Bags>() && found.shape()[1] == x.shape()[0] ? found.as<Bags>() : Bags();
}

Bags bags_of(const Composite& call, const Value& x) {
  Bags bags = find_bags(x);
  if (!bags) call.fail("the first axis must be ragged, as that of lookup(table, bags) is");
  return bags;
}

Bags bags_of_rows(const Composite& call, const Value& x) {
  Bags bags = bags_of(call, x);
  if (x.shape().size() != 2 || !x.shape()[1].is_constant() || x.shape()[1] == 0) call.fail("x must be [ids, width]");
  return bags;
}

const Type& WithinBags::along_bags(Inference& in, size_t input, std::initializer_list<Kind> kinds) {
  const Type& type = input_of_kind(in, input, kinds);
  if (type.shape.empty() || type.shape[0] != bags_type(in).shape[1])
    in.fail("there must be a row for each id of the bags");
  return type;
}

}  // namespace lacuna::detail
