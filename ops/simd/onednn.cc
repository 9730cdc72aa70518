// Products by oneDNN's matmul primitive.
#include "ops/simd/onednn.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <vector>

#include "graph/system/buffer.h"
#include "graph/system/fork.h"
#include "graph/system/per_thread.h"
#include "ops/simd/bfloat16.h"
#include "ops/simd/dispatch.h"
#include "ops/simd/onednn_library.h"
#include "ops/simd/product.h"

namespace lacuna::detail {
namespace {

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, dnnl_status_t (*)(Handle)>;

dnnl_engine_t dnnl_engine() {
  static dnnl_engine_t engine = [] {
    dnnl_engine_t made = nullptr;
    LACUNA_DNNL_CHECKED(dnnl_engine_create, &made, dnnl_cpu, 0);
    return made;
  }();
  return engine;
}

/// How a matrix lies in memory. It is a value in oneDNN 2, and a handle in oneDNN 3.
class MatrixForm {
 public:
  using Pair = std::array<dnnl_dim_t, 2>;
#if DNNL_VERSION_MAJOR < 3
  MatrixForm(Pair lengths, dnnl_data_type_t type, Pair steps) {
    LACUNA_DNNL_CHECKED(dnnl_memory_desc_init_by_strides, &form_, 2, lengths.data(), type, steps.data());
  }
  MatrixForm(Pair lengths, dnnl_data_type_t type, dnnl_format_tag_t tag) {
    LACUNA_DNNL_CHECKED(dnnl_memory_desc_init_by_tag, &form_, 2, lengths.data(), type, tag);
  }
  const dnnl_memory_desc_t* get() const { return &form_; }
#else
  MatrixForm(Pair lengths, dnnl_data_type_t type, Pair steps) {
    LACUNA_DNNL_CHECKED(dnnl_memory_desc_create_with_strides, &form_, 2, lengths.data(), type, steps.data());
  }
  MatrixForm(Pair lengths, dnnl_data_type_t type, dnnl_format_tag_t tag) {
    LACUNA_DNNL_CHECKED(dnnl_memory_desc_create_with_tag, &form_, 2, lengths.data(), type, tag);
  }
  ~MatrixForm() { destroy_(form_); }
  const_dnnl_memory_desc_t get() const { return form_; }

 private:
  dnnl_status_t (*destroy_)(dnnl_memory_desc_t) = LACUNA_DNNL(dnnl_memory_desc_destroy);
#endif
 public:
  MatrixForm(const MatrixForm&) = delete;
  MatrixForm& operator=(const MatrixForm&) = delete;

 private:
  dnnl_memory_desc_t form_{};
};

/// All that a matmul primitive is made for.
struct MatmulShape {
  auto operator<=>(const MatmulShape&) const = default;

  int64_t rows, columns, depth;
  dnnl_data_type_t type;
  MatrixForm::Pair a_steps;
  dnnl_format_tag_t b_format;
};

/// A matmul primitive, for one thread at a time.
class OnednnMatmul {
 public:
  explicit OnednnMatmul(const MatmulShape& shape) {
    const NoFork no_fork;
    const MatrixForm a({shape.rows, shape.depth}, shape.type, shape.a_steps);
    const MatrixForm b({shape.depth, shape.columns}, shape.type, shape.b_format);
    const MatrixForm out({shape.rows, shape.columns}, dnnl_f32, dnnl_ab);
    dnnl_primitive_attr_t attributes = nullptr;
    LACUNA_DNNL_CHECKED(dnnl_primitive_attr_create, &attributes);
    const Owned<dnnl_primitive_attr_t> owned_attributes(attributes, LACUNA_DNNL(dnnl_primitive_attr_destroy));
    // Otherwise threads could not run the same generated code at once.
    LACUNA_DNNL_CHECKED(dnnl_primitive_attr_set_scratchpad_mode, attributes, dnnl_scratchpad_mode_user);
    // ONEDNN_DEFAULT_FPMATH_MODE must not round float32 products.
    LACUNA_DNNL_CHECKED(dnnl_primitive_attr_set_fpmath_mode, attributes, dnnl_fpmath_mode_strict);
    dnnl_primitive_desc_t plan = nullptr;
#if DNNL_VERSION_MAJOR < 3
    dnnl_matmul_desc_t wanted{};
    LACUNA_DNNL_CHECKED(dnnl_matmul_desc_init, &wanted, a.get(), b.get(), nullptr, out.get());
    const dnnl_status_t status =
        LACUNA_DNNL(dnnl_primitive_desc_create)(&plan, &wanted, attributes, dnnl_engine(), nullptr);
#else
    const dnnl_status_t status = LACUNA_DNNL(dnnl_matmul_primitive_desc_create)(&plan, dnnl_engine(), a.get(), b.get(),
                                                                                nullptr, out.get(), attributes);
#endif
    if (status == dnnl_unimplemented) return;
    require_dnnl_success(status, "matmul");
    const Owned<dnnl_primitive_desc_t> owned_plan(plan, LACUNA_DNNL(dnnl_primitive_desc_destroy));
    const char* name = nullptr;
    LACUNA_DNNL_CHECKED(dnnl_primitive_desc_query, plan, dnnl_query_impl_info_str, 0, static_cast<void*>(&name));
    // The others are slow, or are the old GEMM kernels.
    if (!std::string_view(name).starts_with("brg")) return;

    const auto* const scratch = LACUNA_DNNL(dnnl_primitive_desc_query_md)(plan, dnnl_query_scratchpad_md, 0);
    scratch_bytes = static_cast<int64_t>(LACUNA_DNNL(dnnl_memory_desc_get_size)(scratch));
    for (const auto* form : {a.get(), b.get(), out.get(), scratch}) {
      dnnl_memory_t memory = nullptr;
      LACUNA_DNNL_CHECKED(dnnl_memory_create, &memory, form, dnnl_engine(), DNNL_MEMORY_NONE);
      operands_.emplace_back(memory, LACUNA_DNNL(dnnl_memory_destroy));
    }
    dnnl_primitive_t primitive = nullptr;
    LACUNA_DNNL_CHECKED(dnnl_primitive_create, &primitive, plan);
    primitive_.reset(primitive);
  }

  /// False if oneDNN has no safe and fast kernel for the shape.
  bool exists() const { return primitive_ != nullptr; }

  /// `memory` has a, b, the output and the scratch.
  void run(dnnl_stream_t stream, const std::array<const void*, 4>& memory) const {
    std::array<dnnl_exec_arg_t, 4> arguments{{{DNNL_ARG_SRC, nullptr},
                                              {DNNL_ARG_WEIGHTS, nullptr},
                                              {DNNL_ARG_DST, nullptr},
                                              {DNNL_ARG_SCRATCHPAD, nullptr}}};
    for (size_t i = 0; i < arguments.size(); ++i) {
      arguments[i].memory = operands_[i].get();
      LACUNA_DNNL_CHECKED(dnnl_memory_set_data_handle, arguments[i].memory, const_cast<void*>(memory[i]));
    }
    LACUNA_DNNL_CHECKED(dnnl_primitive_execute, primitive_.get(), stream, scratch_bytes > 0 ? 4 : 3, arguments.data());
  }

  int64_t scratch_bytes = 0;

 private:
  std::vector<Owned<dnnl_memory_t>> operands_;
  Owned<dnnl_primitive_t> primitive_{nullptr, LACUNA_DNNL(dnnl_primitive_destroy)};
};

/// Memory that grows, and loses its contents when it does.
class WorkingMemory {
 public:
  template <class T>
  T* with_room_for(int64_t count) {
    if (const int64_t bytes = count * int64_t{sizeof(T)}; bytes > bytes_) {
      buffer_ = Buffer(bytes, "a matrix product");
      bytes_ = bytes;
    }
    return reinterpret_cast<T*>(buffer_.data());
  }

 private:
  Buffer buffer_;
  int64_t bytes_ = 0;
};

/// What one thread needs to multiply.
class OnednnMultiplier {
 public:
  OnednnMultiplier() { LACUNA_DNNL_CHECKED(dnnl_stream_create, &stream_, dnnl_engine(), dnnl_stream_default_flags); }

  /// Returns false if oneDNN has no kernel for the product.
  bool multiply(const Product& product, bool rounds) {
    MatmulShape shape{.rows = product.rows,
                      .columns = product.columns,
                      .depth = rounds ? rounded_depth(product.depth) : product.depth,
                      .type = rounds ? dnnl_bf16 : dnnl_f32,
                      .a_steps = {product.a.row_step, 1},
                      .b_format = rounds ? dnnl_BA16a64b2a : dnnl_BA16a64b};
    const void *a = product.a.data, *b = product.packed.data;
    if (rounds) {
      a = rounded(product.a, product.rows, product.depth, shape.depth, a_);
      shape.a_steps = product.a.column_step == 1 ? MatrixForm::Pair{shape.depth, 1} : MatrixForm::Pair{1, shape.rows};
    }
    if (b == nullptr) {
      b = rounded(product.b.transposed(), product.columns, product.depth, shape.depth, b_);
      shape.b_format = product.b.row_step == 1 ? dnnl_ba : dnnl_ab;
    }
    constexpr size_t kMostShapes = 1024;
    if (matmuls_.size() == kMostShapes) matmuls_.clear();
    const OneOnednnThread alone;
    const OnednnMatmul& matmul = matmuls_.try_emplace(shape, shape).first->second;
    if (!matmul.exists()) return false;
    // The fast kernels write only rows without gaps.
    float* const out =
        product.out_step == product.columns ? product.out : out_.with_room_for<float>(product.rows * product.columns);
    matmul.run(stream_, {a, b, out, scratch_.with_room_for<std::byte>(matmul.scratch_bytes)});
    scale_and_add(product, out, product.columns);
    return true;
  }

 private:
  /// A matrix [rows, depth] in bfloat16, with zeros up to the `padded` depth. It is contiguous along the same axis.
  static const uint16_t* rounded(const MatrixView& from, int64_t rows, int64_t depth, int64_t padded,
                                 WorkingMemory& memory) {
    auto* const to = memory.with_room_for<uint16_t>(rows * padded);
    if (from.column_step == 1) {
      round_rows_to_bfloat16(from.data, rows, depth, from.row_step, to, padded);
      for (int64_t row = 0; depth < padded && row < rows; ++row)
        std::fill_n(to + row * padded + depth, padded - depth, 0);
    } else {
      round_rows_to_bfloat16(from.data, depth, rows, from.column_step, to, rows);
      std::fill(to + depth * rows, to + padded * rows, 0);
    }
    return to;
  }

  dnnl_stream_t stream_ = nullptr;
  std::map<MatmulShape, OnednnMatmul> matmuls_;
  WorkingMemory a_, b_, out_, scratch_;
};

bool has_onednn_isa(dnnl_cpu_isa_t wanted) { return (LACUNA_DNNL(dnnl_get_effective_cpu_isa)() & wanted) == wanted; }

}  // namespace

bool uses_onednn() {
  // A build for oneTBB would cut a product by the number of threads.
  return DNNL_CPU_RUNTIME != DNNL_RUNTIME_TBB && (simd_targets() & kOnednnTarget) != 0;
}

bool uses_bfloat16_products() { return uses_onednn() && has_onednn_isa(dnnl_cpu_isa_avx512_core_bf16); }

std::string identity_of_onednn() {
  if (!uses_onednn()) return {};
  const dnnl_version_t& version = *LACUNA_DNNL(dnnl_version)();
  // The caches' sizes decide how it cuts the depth.
  return fmt::format("{}.{}.{} {} {} {}", version.major, version.minor, version.patch,
                     static_cast<int>(LACUNA_DNNL(dnnl_get_effective_cpu_isa)()), sysconf(_SC_LEVEL1_DCACHE_SIZE),
                     sysconf(_SC_LEVEL2_CACHE_SIZE));
}

void multiply_by_onednn(const Product& product, bool rounds) {
  // They are never destroyed, since oneDNN's own globals may have gone by then.
  static auto* const multipliers = new Pool<OnednnMultiplier>;
  if (!multipliers->borrow()->multiply(product, rounds)) multiply_matrices(product);
}

}  // namespace lacuna::detail
