// The two functions that XLA calls, for the primitives in primitives.py.
#include <stdexcept>
#include <string_view>

#include "dense.h"
#include "stage.h"
#include "xla/ffi/api/ffi.h"

namespace depthjax {
namespace {

namespace ffi = xla::ffi;

// Hands out a call's arrays in order. An array without elements stands for none.
class ArrayReader {
 public:
  explicit ArrayReader(const ffi::RemainingArgs& arguments) {
    for (size_t index = 0; index < arguments.size(); ++index) {
      append(*arguments.get<ffi::AnyBuffer>(index));
    }
  }

  explicit ArrayReader(const ffi::RemainingRets& returned) {
    for (size_t index = 0; index < returned.size(); ++index) {
      append(**returned.get<ffi::AnyBuffer>(index));
    }
  }

  // Braces evaluate their items from left to right.
  Operands operands() { return {next(), next(), next(), next(), next(), next(), next()}; }
  Results result_gradients() { return {next(), next(), next(), next(), nullptr}; }
  Results results() { return {next(), next(), next(), next(), next<std::int32_t>()}; }

 private:
  void append(const ffi::AnyBuffer& array) {
    arrays_.push_back(array.element_count() > 0 ? array.untyped_data() : nullptr);
  }

  template <class Element = float>
  Element* next() {
    return static_cast<Element*>(arrays_.at(position_++));
  }

  std::vector<void*> arrays_;
  size_t position_ = 0;
};

using Integers = ffi::Span<const std::int64_t>;

// Reads the input's shape, the output's, and the window's slides down and across.
Geometry read_geometry(Integers values) {
  return {{values[0], values[1], values[2]},
          {values[3], values[4], values[5]},
          {values[6], values[7], values[8]},
          {values[9], values[10], values[11]}};
}

LayerKind read_kind(std::string_view name) {
  if (name == "Convolution") return LayerKind::kConvolution;
  if (name == "Pool") return LayerKind::kAveragePool;
  if (name == "LRN") return LayerKind::kResponseNorm;
  return LayerKind::kNone;
}

// Calls `body(thread pool)`, and hands its exceptions to XLA as errors.
template <class Body>
ffi::Error guarded(ffi::ThreadPool threads, Body body) {
  const ThreadPool pool{threads.num_threads(),
                        [&](std::function<void()> task) { threads.Schedule(std::move(task)); }};
  try {
    body(pool);
  } catch (const std::bad_alloc&) {
    return ffi::Error(ffi::ErrorCode::kResourceExhausted, "A CPU kernel ran out of memory.");
  } catch (const std::exception& error) {
    return ffi::Error::Internal(error.what());
  }
  return ffi::Error::Success();
}

// `describe_call` in stage.py gives the attributes.
ffi::Error run_stage(ffi::ThreadPool threads, ffi::RemainingArgs arguments,
                     ffi::RemainingRets returned, bool is_backward, std::int64_t images,
                     bool activates, bool has_relu, std::string_view kind, Integers layer,
                     float alpha, Integers pool) {
  Stage stage{images, activates, has_relu, read_kind(kind), read_geometry(layer), alpha, {}};
  if (pool.size() > 0) stage.pool = read_geometry(pool);
  return guarded(threads, [&](const ThreadPool& thread_pool) {
    ArrayReader given(arguments), wanted(returned);
    if (is_backward) {
      BackwardPass{stage, given.operands(), given.results(), given.result_gradients(),
                   wanted.operands()}
          .run(thread_pool);
    } else {
      ForwardPass{stage, given.operands(), wanted.results()}.run(thread_pool);
    }
  });
}

using Matrix = ffi::BufferR2<ffi::F32>;
enum Role : std::int64_t { kInput, kKernel, kOutput };

// Takes two of a dense layer's input, kernel and output, in that order, to the `third`. Unless the
// third is the output, it and the output are gradients.
ffi::Error run_dense(ffi::ThreadPool threads, Matrix first, Matrix second,
                     ffi::Result<Matrix> result, std::int64_t third) {
  const Matrix& input = third == kInput ? *result : first;
  const Matrix& kernel = third == kKernel ? *result : third == kInput ? first : second;
  const Matrix& output = third == kOutput ? *result : second;
  const Index examples = input.dimensions()[0];
  const Index inputs = kernel.dimensions()[0], features = kernel.dimensions()[1];
  return guarded(threads, [&](const ThreadPool& pool) {
    for (Index start = 0; start < examples; start += Dense::kMostExamples) {
      const Dense dense(pool, std::min(Dense::kMostExamples, examples - start), inputs, features);
      float* x = input.typed_data() + start * inputs;
      float* y = output.typed_data() + start * features;
      if (third == kOutput) dense.forward(x, kernel.typed_data(), y);
      if (third == kInput) dense.write_input_gradient(kernel.typed_data(), y, x);
      if (third == kKernel)
        dense.kernel_gradient(x, y, kernel.typed_data(), /*is_added=*/start > 0);
    }
  });
}

}  // namespace
}  // namespace depthjax

#pragma GCC visibility push(default)
XLA_FFI_DEFINE_HANDLER_SYMBOL(RunStage, depthjax::run_stage,
                              xla::ffi::Ffi::Bind()
                                  .Ctx<xla::ffi::ThreadPool>()
                                  .RemainingArgs()
                                  .RemainingRets()
                                  .Attr<bool>("is_backward")
                                  .Attr<std::int64_t>("images")
                                  .Attr<bool>("activates")
                                  .Attr<bool>("has_relu")
                                  .Attr<std::string_view>("kind")
                                  .Attr<depthjax::Integers>("layer")
                                  .Attr<float>("alpha")
                                  .Attr<depthjax::Integers>("pool"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(RunDense, depthjax::run_dense,
                              xla::ffi::Ffi::Bind()
                                  .Ctx<xla::ffi::ThreadPool>()
                                  .Arg<depthjax::Matrix>()
                                  .Arg<depthjax::Matrix>()
                                  .Ret<depthjax::Matrix>()
                                  .Attr<std::int64_t>("third"));
#pragma GCC visibility pop
