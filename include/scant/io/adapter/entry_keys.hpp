// Gathers an adapter file's tensors into entries, and checks that each entry makes sense.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "scant/io/adapter/keys.hpp"
#include "scant/io/adapter/state.hpp"
#include "scant/ops/lora/dora.hpp"

namespace scant::detail {

// Keeps the first `axes` axes of a contiguous view, and makes one of the rest.
template <class Void>
BasicView<Void> flattened(const BasicView<Void>& v, int axes = 1) {
  if (v.rank() <= axes + 1) return v;
  Dims shape = Dims::from(v.shape().begin(), static_cast<std::size_t>(axes) + 1);
  for (int axis = axes + 1; axis < v.rank(); ++axis) shape[axes] *= v.shape()[axis];
  return v.reshaped(shape);
}

// The keys of one stem.
class EntryKeys {
 public:
  EntryKeys(AdapterState& state, std::string_view stem) : state_(state), stem_(stem) {}

  Status add(const std::string& key, const AdapterKey& split) {
    Key& taken = keys_[static_cast<std::size_t>(split.role)];
    if (taken.name != nullptr) {
      return problem(StatusCode::unsupported, in_quotes(*taken.name), " and ", in_quotes(key), " are both its ",
                     split.role, ", which is unsupported; save one adapter in a file");
    }
    taken = {&key, split.flavor};
    return {};
  }

  const std::string* key(Role role) const { return keys_[static_cast<std::size_t>(role)].name; }
  bool has(Role role) const { return key(role) != nullptr; }
  bool only_alpha() const { return has(Role::alpha) && count() == 1; }

  // Converters rename PEFT's magnitudes to dora_scale, and leave them [out] or [1, out, 1, 1]. The latter is LyCORIS's
  // shape for the inputs, so it tells only where the channels differ.
  bool has_pefts_dora_scale() const {
    if (flavor(Role::magnitude) != Flavor::dora_scale || !has(Role::down)) return false;
    const Result<View> magnitude = state_.shards.tensor(*key(Role::magnitude));
    const Result<View> down = state_.shards.tensor(*key(Role::down));
    if (!magnitude.ok() || !down.ok()) return false;
    if (magnitude->rank() <= 2 || down->rank() <= 2) return magnitude->rank() == 1;
    return magnitude->shape()[1] != 1 && magnitude->shape()[1] != down->shape()[1];
  }

  // The scale is left at 1. `like_peft` says that an entry of the file has_pefts_dora_scale().
  Result<io::AdapterParts> read(bool like_peft) const {
    SCANT_DETAIL_TRY(check_combination());
    io::AdapterParts parts;
    parts.embedding = flavor(Role::down) == Flavor::embedding;
    parts.modulation = flavor(Role::diff) == Flavor::modulation;
    parts.blends = flavor(Role::magnitude) == Flavor::dora_scale;
    SCANT_DETAIL_TRY(take(Role::down, {&parts.down, &parts.up}));
    SCANT_DETAIL_TRY(take(Role::up_bias, {&parts.up_bias, &parts.magnitude, &parts.diff, &parts.diff_bias,
                                          &parts.weight, &parts.bias, &parts.token_rows}));
    parts.diff = flattened(parts.diff);
    parts.weight = flattened(parts.weight);
    if (has(Role::tokens) && parts.token_rows.rank() != 2)
      return wrong_shape(Role::tokens, parts.token_rows, "[tokens, width]");
    if (has(Role::down)) {
      for (int axis = 2; axis < parts.down.rank(); ++axis) parts.kernel.push_back(parts.down.shape()[axis]);
      SCANT_DETAIL_TRY(fit_pair(Role::down, Role::up, parts.down, parts.up));
      SCANT_DETAIL_TRY(fit_vectors(parts, {parts.up.shape()[0], parts.down.shape()[1]}, like_peft));
    } else if (const Role first = first_of_product(); has(first)) {
      io::AdapterProduct& product = state_.products.emplace_back();
      product.kronecker = flavor(first) == Flavor::lokr;
      parts.product = &product;
      SCANT_DETAIL_TRY(read_product(product));
      SCANT_DETAIL_TRY(fit_vectors(parts, shape_of(product), false));
    }
    return parts;
  }

  // The entry must have an alpha key.
  Result<double> read_alpha() const {
    const std::string& name = *key(Role::alpha);
    const Result<View> stored = state_.shards.tensor(name);
    if (!stored.ok()) return stored.status();
    if (stored->size() != 1 || stored->rank() > 1) return wrong_shape(Role::alpha, *stored, "[] or [1]");
    const DType dtype = stored->dtype();
    if (dtype == DType::i32) return static_cast<double>(detail::read<int32_t>(stored->data()));
    if (dtype == DType::i64) return static_cast<double>(detail::read<int64_t>(stored->data()));
    if (!is_float(dtype)) {
      return problem(StatusCode::unsupported, in_quotes(name), " has dtype ", dtype,
                     ", which is unsupported; it must be a float, i32 or i64");
    }
    const double alpha = read_double(dtype, stored->data());
    if (fits_f32(alpha)) return alpha;
    return problem(StatusCode::invalid_file, in_quotes(name), " is ", alpha, ", but must be finite");
  }

 private:
  struct Key {
    const std::string* name = nullptr;
    Flavor flavor = Flavor::none;
  };

  static constexpr int roles = static_cast<int>(std::size(Names<Role>::names));

  static Role after(Role role, int steps) { return static_cast<Role>(static_cast<int>(role) + steps); }
  static bool is_float(DType dtype) {
    return is_wide(dtype) || is_fp8(dtype) || dtype == DType::e8m0 || dtype == DType::f64;
  }
  static double read_double(DType dtype, const void* from) {
    return dtype == DType::f64 ? detail::read<double>(from) : read_float(dtype, from);
  }

  Flavor flavor(Role role) const { return keys_[static_cast<std::size_t>(role)].flavor; }
  std::ptrdiff_t count() const {
    return std::count_if(std::begin(keys_), std::end(keys_), [](const Key& each) { return each.name != nullptr; });
  }

  // The last role if the entry has no product.
  Role first_of_product() const {
    Role role = Role::w1;
    while (role != Role::w2_core && !has(role)) role = after(role, 1);
    return role;
  }

  template <class... Parts>
  Status problem(StatusCode code, const Parts&... parts) const {
    return state_.problem(stem_, code, parts...);
  }

  template <class... Need>
  Status wrong_shape(Role role, const View& v, const Need&... need) const {
    return problem(StatusCode::invalid_file, in_quotes(*key(role)), " has shape ", v.shape(), ", but must be ",
                   need...);
  }

  template <class Other>
  Status lacks(Role role, const Other& other) const {
    return problem(StatusCode::invalid_file, in_quotes(*key(role)), " is there, but the ", other,
                   " that goes with it is missing");
  }

  Status clash(Role one, Role other) const {
    return problem(StatusCode::unsupported, in_quotes(*key(one)), " beside ", in_quotes(*key(other)),
                   " is unsupported; merge the adapter into its base model with the tool that wrote it");
  }

  Status check_combination() const {
    const Role product = first_of_product();
    const bool paired = has(Role::down) && has(Role::up) && flavor(Role::down) == flavor(Role::up);
    if (has(Role::down) && !paired) return lacks(Role::down, Role::up);
    if (has(Role::up) && !paired) return lacks(Role::up, Role::down);
    if (has(Role::up_bias) && !paired) return lacks(Role::up_bias, "pair of factors");
    if (has(Role::magnitude) && !paired && !has(product)) return lacks(Role::magnitude, "pair of factors");
    if (only_alpha()) return lacks(Role::alpha, "pair of factors");
    if (has(Role::magnitude) && flavor(Role::down) == Flavor::embedding) return clash(Role::magnitude, Role::down);
    for (const auto& [one, other] : {std::pair{Role::magnitude, Role::up_bias},
                                     {Role::magnitude, Role::diff},
                                     {product, Role::down},
                                     {Role::tokens, Role::magnitude},
                                     {Role::tokens, Role::diff},
                                     {Role::tokens, product}}) {
      if (has(one) && has(other)) return clash(one, other);
    }
    for (int i = 0; i < roles; ++i) {
      const auto role = static_cast<Role>(i);
      if (!has(role)) continue;
      if (role > product && flavor(role) != flavor(product)) return clash(product, role);
      // A diff_m is for another tensor than the rest would be.
      if (role != Role::diff && flavor(Role::diff) == Flavor::modulation) return clash(Role::diff, role);
    }
    return {};
  }

  // Reads the tensors of consecutive roles. bf16 holds every 8-bit float exactly.
  Status take(Role role, std::initializer_list<View*> parts) const {
    for (View* part : parts) {
      const std::string* name = key(std::exchange(role, after(role, 1)));
      if (name == nullptr) continue;
      const Result<View> stored = state_.shards.tensor(*name);
      if (!stored.ok()) return stored.status();
      *part = *stored;
      const DType dtype = stored->dtype();
      if (is_wide(dtype)) continue;
      if (!is_float(dtype)) {
        return problem(StatusCode::unsupported, in_quotes(*name), " has dtype ", dtype,
                       dtype == DType::u8 ? " or FP4" : "",
                       ", which is unsupported without its scales; save the adapter in a float type of 8 bits or more");
      }
      Tensor& copy = state_.converted.emplace_back();
      const DType wide = dtype == DType::f64 ? DType::f32 : DType::bf16;
      SCANT_DETAIL_TRY(allocate_zeros(copy, wide, stored->shape()));
      const auto* from = static_cast<const uint8_t*>(stored->data());
      auto* to = static_cast<uint8_t*>(copy.view().data());
      for (int64_t i = 0, size = stored->size(); i < size; ++i)
        write_float(wide, to + i * size_of(wide), static_cast<float>(read_double(dtype, from + i * size_of(dtype))));
      *part = copy.view();
    }
    return {};
  }

  static bool ends_in_ones(const View& v) {
    return v.rank() >= 2 && std::all_of(v.shape().begin() + 2, v.shape().end(), [](int64_t n) { return n == 1; });
  }

  Status check_ranks(Role one, int64_t rank, Role other, int64_t other_rank) const {
    if (rank == other_rank) return {};
    return problem(StatusCode::invalid_file, "rank mismatch, r is ", rank, " in ", in_quotes(*key(one)), " and ",
                   other_rank, " in ", in_quotes(*key(other)));
  }

  Status fit_pair(Role down_role, Role up_role, View& down, View& up) const {
    if (down.rank() < 2) return wrong_shape(down_role, down, "[r, in] or [r, c, kh, kw]");
    if (!ends_in_ones(up)) return wrong_shape(up_role, up, "[out, r] or [out, r, 1, 1]");
    down = flattened(down);
    up = flattened(up);
    return check_ranks(down_role, down.shape()[0], up_role, up.shape()[1]);
  }

  Status read_factor(Role whole, io::ProductFactor& f) const {
    const Role up = after(whole, 1);
    const Role down = after(whole, 2);
    const Role core = after(whole, 3);
    SCANT_DETAIL_TRY(take(whole, {&f.whole, &f.up, &f.down, &f.core}));
    if (has(whole)) {
      for (const Role other : {up, down, core}) {
        if (has(other)) return clash(whole, other);
      }
      if (f.whole.rank() < 2 || (whole == Role::w1 && !ends_in_ones(f.whole)))
        return wrong_shape(whole, f.whole, "a matrix");
      f.whole = flattened(f.whole);
      return {};
    }
    if (!has(up) || !has(down)) return lacks(first_of_product(), has(up) ? down : (has(down) ? up : whole));
    if (!has(core)) return fit_pair(down, up, f.down, f.up);
    // Beside a core, both factors are stored with the rank first.
    if (f.up.rank() != 2) return wrong_shape(up, f.up, "[r, out] beside a core");
    if (f.down.rank() != 2) return wrong_shape(down, f.down, "[r, c] beside a core");
    f.up = f.up.transposed();
    const int64_t rank = f.down.shape()[0];
    if (f.core.rank() < 3 || f.core.shape()[0] != rank || f.core.shape()[1] != rank)
      return wrong_shape(core, f.core, "[r, r, kh, kw], with the rank ", rank);
    f.core = flattened(f.core, 2);
    return check_ranks(down, rank, up, f.up.shape()[1]);
  }

  Status read_product(io::AdapterProduct& p) const {
    SCANT_DETAIL_TRY(read_factor(Role::w1, p.w1));
    SCANT_DETAIL_TRY(read_factor(Role::w2, p.w2));
    // The tools differ on which of two ranks would divide LoKr's alpha.
    if (p.kronecker && p.w1.down.present() && p.w2.down.present())
      return check_ranks(Role::w1_down, p.w1.down.shape()[0], Role::w2_down, p.w2.down.shape()[0]);
    if (p.kronecker || shape_of(p.w1) == shape_of(p.w2)) return {};
    return problem(StatusCode::invalid_file, "shape mismatch, ", in_quotes(*key(Role::w1_up)), " makes a matrix ",
                   shape_of(p.w1), " and ", in_quotes(*key(Role::w2_up)), " one ", shape_of(p.w2));
  }

  // PEFT stores a convolution's magnitudes as [1, out, 1, 1]. LyCORIS stores [out, 1] or [out, 1, 1, 1] for the
  // outputs, and [1, in] or [1, c, 1, 1] for the inputs.
  Status fit_magnitude(io::AdapterParts& parts, const Dims& layer, bool like_peft) const {
    const View stored = parts.magnitude;
    const bool is_row = ends_in_ones(stored) && stored.shape()[0] == 1;
    const bool is_column = ends_in_ones(stored) && stored.shape()[1] == 1;
    const bool of_inputs = parts.blends && is_row && !(like_peft && stored.rank() > 2) && !(is_column && layer[0] == 1);
    parts.magnitude_axis = of_inputs ? SliceAxis::k : SliceAxis::n;
    parts.magnitude = stored.reshaped({stored.size()});
    int64_t channels = layer[1];
    for (const int64_t size : parts.kernel) channels /= max(size, 1);
    // A product may have flattened its kernel away.
    const bool hides_kernel = parts.product != nullptr && stored.rank() > 2;
    const bool fits_inputs =
        hides_kernel ? DoraGains::fits(SliceAxis::k, stored.size(), layer[1]) : stored.size() == channels;
    if (of_inputs ? fits_inputs
                  : (stored.rank() == 1 || is_row || (parts.blends && is_column)) && stored.size() == layer[0])
      return {};
    if (!parts.blends) return wrong_shape(Role::magnitude, stored, Dims{layer[0]});
    return wrong_shape(Role::magnitude, stored, Dims{layer[0], 1}, " or ", Dims{1, channels});
  }

  // For a layer [out, in].
  Status fit_vectors(io::AdapterParts& parts, const Dims& layer, bool like_peft) const {
    if (has(Role::magnitude)) SCANT_DETAIL_TRY(fit_magnitude(parts, layer, like_peft));
    const Dims out{layer[0]};
    for (const auto& [role, v] : {std::pair{Role::up_bias, parts.up_bias}, std::pair{Role::diff_bias, parts.diff_bias},
                                  std::pair{Role::bias, parts.bias}}) {
      if (v.present() && v.shape() != out) return wrong_shape(role, v, out);
    }
    return {};
  }

  AdapterState& state_;
  std::string_view stem_;
  Key keys_[roles];
};

using EntriesByStem = std::map<std::string_view, EntryKeys>;

}  // namespace scant::detail
