// Takes the place of card.cpp in a build without scant::cuda.
#include "machine.hpp"
#include "scant/exceptions.hpp"

namespace replay {

std::unique_ptr<Machine> open_card(const Options& /*options*/) {
  throw scant::Error({scant::StatusCode::not_found,
                      "scant_replay: a CUDA backend was requested, but this build has no CUDA Toolkit; configure it "
                      "with SCANT_CUDA on, where version 12.0 or later is installed"});
}

}  // namespace replay
