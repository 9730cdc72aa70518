#include "distributed/world/world_ranks.h"

namespace lacuna::detail {
namespace {

void read_each(const Link& link, const Ranks::Read& read) {
  for (int from = 0; from < link.size(); ++from) {
    Reader message = link.read(from);
    read(from, message);
    message.finish();
  }
}

}  // namespace

void WorldRanks::all_to_all(std::string_view call, const Write& write, const Read& read) const {
  world_->link().run({digest(call)}, [&](Link& link) {
    const std::vector<Message*> outgoing = link.write_to_each();
    for (int to = 0; to < link.size(); ++to) write(to, *outgoing[to]);
    link.all_to_all();
    read_each(link, read);
  });
}

void WorldRanks::all_gather(std::string_view call, const std::function<void(Message&)>& write, const Read& read) const {
  world_->link().run({digest(call)}, [&](Link& link) {
    write(link.write());
    link.allgather();
    read_each(link, read);
  });
}

}  // namespace lacuna::detail
