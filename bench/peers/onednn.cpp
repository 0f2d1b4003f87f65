// oneDNN's matmul with int4 weights, in its fastest form: no zero points, f32 scales (others get its reference kernel)
// and the weights in the layout that it asks for. The primitive and its scratchpad are made ahead.
#include <omp.h>

#include <algorithm>
#include <dnnl.hpp>
#include <random>
#include <unordered_map>

#include "harness/catalog.hpp"
#include "harness/data.hpp"
#include "harness/flags.hpp"

namespace bench {
namespace {

using dnnl::memory;
using Type = memory::data_type;
using Tag = memory::format_tag;

constexpr int64_t group_size = 128;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

int64_t bytes_of(const memory::desc& desc) { return static_cast<int64_t>(desc.get_size()); }

// What each index along an axis adds to an element's offset. Blocks are listed from the outermost in.
std::vector<int64_t> offsets_along(const memory::desc& desc, std::size_t axis) {
  const memory::dims blocks = desc.get_inner_blks();
  const memory::dims axes = desc.get_inner_idxs();
  const int64_t stride = desc.get_strides()[axis];
  std::vector<int64_t> offsets(static_cast<std::size_t>(desc.get_dims()[axis]));
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    auto rest = static_cast<int64_t>(i);
    int64_t step = 1;
    for (std::size_t b = blocks.size(); b-- > 0; step *= blocks[b]) {
      if (axes[b] != static_cast<int64_t>(axis)) continue;
      offsets[i] += rest % blocks[b] * step;
      rest /= blocks[b];
    }
    offsets[i] += rest * stride;
  }
  return offsets;
}

// Random signed codes [K, N], two in a byte, and their scales [K / group_size, N]. They are made in place, since oneDNN
// cannot always reorder int4 into the layout that it asks for.
struct Weight {
  Weight(const Shape& of, const memory::desc& desc)
      : shape(of),
        along_k(offsets_along(desc, 0)),
        along_n(offsets_along(desc, 1)),
        codes(bytes_of(desc)),
        scales(of.k / group_size * of.n * 4) {
    std::mt19937_64 bits(1);
    std::uniform_real_distribution<float> scale(0.01F, 0.02F);
    std::generate_n(codes.as<uint64_t>(), bytes_of(desc) / 8, bits);
    for (int64_t i = 0; i < shape.k / group_size * shape.n; ++i) scales.as<float>()[i] = scale(bits);
  }

  std::vector<float> operator()(int64_t begin, int64_t end) const {
    std::vector<float> band;
    band.reserve(static_cast<std::size_t>((end - begin) * shape.k));
    for (int64_t n = begin; n < end; ++n) {
      for (int64_t k = 0; k < shape.k; ++k) {
        const int64_t at = along_k[static_cast<std::size_t>(k)] + along_n[static_cast<std::size_t>(n)];
        const int code = codes.as<uint8_t>()[at / 2] >> (at % 2 * 4) & 15;
        band.push_back(static_cast<float>((code ^ 8) - 8) * scales.as<float>()[k / group_size * shape.n + n]);
      }
    }
    return band;
  }

  Shape shape;
  std::vector<int64_t> along_k;
  std::vector<int64_t> along_n;
  Copies codes;
  Copies scales;
};

// Empty if it has no kernel at all.
dnnl::matmul::primitive_desc describe_matmul(const Shape& shape, Type type) {
  dnnl::primitive_attr attributes;
  attributes.set_scales(DNNL_ARG_WEIGHTS, 0b11, {group_size, 1}, Type::f32);
  attributes.set_fpmath_mode(type == Type::f32 ? dnnl::fpmath_mode::strict : dnnl::fpmath_mode::bf16, true);
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const memory::desc x({shape.m, shape.k}, type, Tag::ab);
  const memory::desc w({shape.k, shape.n}, Type::s4, Tag::any);
  const memory::desc y({shape.m, shape.n}, Type::f32, Tag::ab);
  return {engine(), x, w, y, attributes, true};
}

template <class T>
std::optional<Trial> int4_trial(const Shape& shape, Type type) {
  if (shape.k % group_size != 0 || shape.n % 64 != 0) return std::nullopt;  // padding would have to be zero
  const dnnl::matmul::primitive_desc desc = describe_matmul(shape, type);
  // Its reference kernel would take minutes for one call.
  if (!desc || matches({"ref*"}, desc.impl_info_str())) return std::nullopt;

  const Weight weight(shape, desc.weights_desc());
  dnnl::stream stream(engine());
  const memory::desc scales_desc({shape.k / group_size, shape.n}, Type::f32, Tag::ab);
  const int64_t bytes = bytes_of(desc.weights_desc()) + bytes_of(scales_desc);
  const Copies codes(weight.codes.at(0), bytes_of(desc.weights_desc()), copy_count(shape, bytes));
  const Copies scales(weight.scales.at(0), bytes_of(scales_desc), codes.count());
  const Copies x(activations<T>(shape).data(), bytes_of(desc.src_desc()));
  const Copies y(bytes_of(desc.dst_desc()));
  const memory scratchpad(desc.scratchpad_desc(), engine());
  std::vector<std::unordered_map<int, memory>> arguments;
  arguments.reserve(static_cast<std::size_t>(codes.count()));
  for (int64_t i = 0; i < codes.count(); ++i) {
    arguments.push_back({{DNNL_ARG_SRC, memory(desc.src_desc(), engine(), x.at(0))},
                         {DNNL_ARG_WEIGHTS, memory(desc.weights_desc(), engine(), codes.at(i))},
                         {DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, memory(scales_desc, engine(), scales.at(i))},
                         {DNNL_ARG_DST, memory(desc.dst_desc(), engine(), y.at(0))},
                         {DNNL_ARG_SCRATCHPAD, scratchpad}});
  }

  Trial trial;
  trial.run = [matmul = dnnl::matmul(desc), stream, arguments, codes, scales, x](int64_t call) mutable {
    matmul.execute(stream, arguments[static_cast<std::size_t>(call) % arguments.size()]);
    stream.wait();
  };
  trial.error = [shape, weight, y] { return matmul_error(shape, weight, y.as<float>()); };
  trial.kernel = desc.impl_info_str();
  trial.bytes = static_cast<double>(bytes);
  trial.flops = shape.flops();
  return trial;
}

void add_peers(Catalog& catalog) {
  omp_set_num_threads(flags().threads);
  const dnnl::version_t& version = *dnnl::version();
  catalog.versions.push_back("oneDNN " + std::to_string(version.major) + "." + std::to_string(version.minor) + "." +
                             std::to_string(version.patch) + ", wherever it has more than a reference kernel");
  std::vector<Side>& peers = catalog.peers;
  peers.push_back({"onednn-int4-f32", [](const Shape& shape) { return int4_trial<float>(shape, Type::f32); }});
  peers.push_back({"onednn-int4-bf16", [](const Shape& shape) { return int4_trial<scant::BF16>(shape, Type::bf16); }});
}

const Registration registration(add_peers);

}  // namespace
}  // namespace bench
