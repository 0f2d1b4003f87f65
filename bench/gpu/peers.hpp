// The times that torch_peers.py has printed on this card.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace gpu_bench {

struct Peer {
  std::string kernel;
  double us = 0;
};

class Peers {
 public:
  Peers() = default;
  // It throws if the file cannot be read, or has a line that the script would not print.
  explicit Peers(const std::string& path);

  // Null if the file has no such line.
  const Peer* find(const std::string& work, int64_t a, int64_t b, int64_t c) const;

 private:
  std::map<std::string, Peer> peers_;
};

}  // namespace gpu_bench
