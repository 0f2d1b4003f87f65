// Transformer layers whose weights are split over the ranks of a communicator.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <scant/attention.hpp>
#include <scant/experts.hpp>
#include <vector>

namespace parallel {

// A whole layer. A rank reads only its own slice of it.
struct Linear {
  scant::Operand weight;
  scant::LoraSlot adapter;
  scant::View bias;
};

struct Mlp {
  Linear up;
  Linear down;
};

struct Attention {
  Linear q;
  Linear k;
  Linear v;
  Linear out;
  int64_t head_size;
  double topk;
  scant::AttentionProjection projection;
};

// A rank reads only its own experts. Every rank has the router's choices.
struct Experts {
  std::vector<scant::Operand> gate_up;
  std::vector<scant::Operand> down;
  scant::View ids;  // contiguous [tokens, choices]
  scant::View weights;
};

// Every rank passes the same x [tokens, width], and gets the whole result after one MPI_Allreduce.
std::vector<float> run(const scant::Context& ctx, MPI_Comm comm, const Mlp& layer, const scant::View& x);
std::vector<float> run(const scant::Context& ctx, MPI_Comm comm, const Attention& layer, const scant::View& x);
std::vector<float> run(const scant::Context& ctx, MPI_Comm comm, const Experts& layer, const scant::View& x);

}  // namespace parallel
