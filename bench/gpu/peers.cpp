#include "peers.hpp"

#include <fstream>
#include <sstream>
#include <stdexcept>

namespace gpu_bench {

Peers::Peers(const std::string& path) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    std::string work;
    std::string shape;
    Peer peer;
    if (!(words >> work)) continue;
    if (!(words >> shape >> peer.kernel >> peer.us) || peer.us <= 0)
      throw std::runtime_error(path + " has the line \"" + line +
                               "\", but each must be WORK SHAPE KERNEL MICROSECONDS");
    peers_[work + " " + shape] = peer;
  }
  if (!file.eof()) throw std::runtime_error("cannot read " + path);
}

const Peer* Peers::find(const std::string& work, int64_t a, int64_t b, int64_t c) const {
  const auto found = peers_.find(work + " " + std::to_string(a) + "x" + std::to_string(b) + "x" + std::to_string(c));
  return found != peers_.end() ? &found->second : nullptr;
}

}  // namespace gpu_bench
