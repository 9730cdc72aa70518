// A forked child has only the thread that forked. What any other thread had locked stays locked there for ever.
#pragma once

namespace lacuna::detail {

/// While a NoFork exists, a fork on another thread waits. Make one before taking a lock that a child may need too.
/// NoForks may nest, and never wait for each other. Do not call a user's code under one, since that code may fork, or
/// wait for a thread that is forking.
class [[nodiscard]] NoFork {
 public:
  NoFork();
  NoFork(const NoFork&) = delete;
  NoFork& operator=(const NoFork&) = delete;
  ~NoFork();
};

}  // namespace lacuna::detail
