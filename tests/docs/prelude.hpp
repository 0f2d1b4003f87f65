// The names that the fragments in docs/*.md take for granted. A block under the heading "Act-order" of gptq.md sees the
// global ones, those of namespace gptq_md, and those of gptq_md::under_act_order.
#pragma once

#include <cstdint>
#include <vector>

#include "../../cmake/shared_kernels.hpp"
#include "scant/exceptions.hpp"
#include "scant/scant.hpp"

#ifndef DOCS_LACK_CUDA
#include "scant/cuda.hpp"

// As in scant/cuda.cuh, which needs nvcc.
namespace scant::cuda {
template <Ops Families = Ops::all>
Result<Context> context(const Gpu& gpu, cudaStream_t stream, const Workspace& workspace = {});
}
#endif

extern scant::Context ctx;
extern scant::View x;
extern scant::MutView y;

namespace attention_md::under_your_own_back_end {
extern scant::Workspace workspace;
scant::Status launch(void* self, const scant::AttentionCall& call, void* scratch);
}  // namespace attention_md::under_your_own_back_end

namespace cuda_md::under_tuning {
extern scant::Operand w;
}  // namespace cuda_md::under_tuning

namespace gptq_md {
extern scant::MutView codes, words;
extern scant::Operand w;
}  // namespace gptq_md

namespace lora_md {
extern scant::View ids;
extern scant::Operand qkv;
extern scant::LoraSlot *q_slots, *v_slots;
extern int64_t count;
}  // namespace lora_md
