// The matrix products of cuBLAS and cuBLASLt, from their definitions.

#include <cublasLt.h>
#include <cublas_v2.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <utility>
#include <vector>

#include "tests/emulator/emulator.h"

using namespace tbe::emulator;

namespace {

// An operand of so many rows and columns, once it is transposed.
struct Matrix {
  const void* data;
  int stride;
  bool transposed;
  int rows;
  int columns;
  bool is_bf16 = false;
  bool is_tf32 = false;

  bool fits() const {
    const size_t height = transposed ? columns : rows;
    const size_t width = transposed ? rows : columns;
    require_device_memory(data, ((width - 1) * stride + height) * (is_bf16 ? 2 : 4));
    return std::cmp_less_equal(height, stride);
  }

  float at(size_t index) const {
    if (is_bf16)
      return std::bit_cast<float>(uint32_t{static_cast<const uint16_t*>(data)[index]} << 16);
    const float value = static_cast<const float*>(data)[index];
    if (!is_tf32) return value;
    int exponent = 0;
    const float fraction = std::round(2048 * std::frexp(value, &exponent)) / 2048;
    return std::ldexp(fraction, exponent);
  }

  std::vector<float> by_columns() const {
    std::vector<float> all;
    for (size_t j = 0; std::cmp_less(j, columns); ++j) {
      for (size_t i = 0; std::cmp_less(i, rows); ++i)
        all.push_back(at(transposed ? j + i * stride : i + j * stride));
    }
    return all;
  }
};

struct Product {
  Matrix left;
  Matrix right;
  float* result;
  int stride;
  float scale;
  float keep;

  bool fits() const {
    return left.fits() && right.fits() &&
           Matrix{result, stride, false, left.rows, right.columns}.fits();
  }

  void run() const {
    const std::vector<float> x = left.by_columns();
    const std::vector<float> y = right.by_columns();
    const size_t m = left.rows;
    const size_t k = left.columns;
    for (size_t j = 0; std::cmp_less(j, right.columns); ++j) {
      std::vector<float> sums(m);
      for (size_t l = 0; l < k; ++l) {
        for (size_t i = 0; i < m; ++i) sums[i] += x[i + l * m] * y[l + j * k];
      }
      float* column = result + j * stride;
      for (size_t i = 0; i < m; ++i)
        column[i] = scale * sums[i] + (keep == 0 ? 0 : keep * column[i]);
    }
  }
};

// The documentation allows both, so an even seed takes the one and an odd seed the other.
bool relu_drops_nan() {
  const char* seed = std::getenv("TBE_EMULATOR_SEED");
  return seed != nullptr && std::stoull(seed) % 2 == 0;
}

// What lies behind each of cuBLASLt's descriptions. A layout's numbers count from -1 down.
using Attributes = std::map<int, uint64_t>;
enum : int { kType = -1, kRows = -2, kColumns = -3, kStride = -4 };

Attributes& attributes(void* description) { return *static_cast<Attributes*>(description); }

template <class Description>
cublasStatus_t create(Description** made, Attributes first) {
  return *made = reinterpret_cast<Description*>(new Attributes(std::move(first))),
         CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t destroy(void* description) {
  return delete &attributes(description), CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t set(void* description, int attribute, const void* value, size_t bytes,
                   size_t expected) {
  if (bytes != expected) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&attributes(description)[attribute], value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-i*-naming, readability-inconsistent-declaration-parameter-name)
struct cublasContext {
  cudaStream_t stream = nullptr;
};

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  return *handle = new cublasContext(), CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
  return block_on_device(), delete handle, CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  return handle->stream = stream, CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t /*handle*/, void* memory, size_t bytes) {
  return require_device_memory(memory, bytes), CUBLAS_STATUS_SUCCESS;
}
const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "invalid value"; }

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_op, cublasOperation_t b_op,
                            int m, int n, int k, const void* alpha, const void* a,
                            cudaDataType a_type, int lda, const void* b, cudaDataType b_type,
                            int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute, cublasGemmAlgo_t /*algorithm*/) {
  const bool is_bf16 = a_type == CUDA_R_16BF;
  const bool is_tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  if (a_type != b_type || c_type != CUDA_R_32F || (!is_bf16 && a_type != CUDA_R_32F) ||
      (compute != CUBLAS_COMPUTE_32F && (is_bf16 || !is_tf32)))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  const Matrix left{a, lda, a_op != CUBLAS_OP_N, m, k, is_bf16, is_tf32};
  const Matrix right{b, ldb, b_op != CUBLAS_OP_N, k, n, is_bf16, is_tf32};
  const Product product{left,
                        right,
                        static_cast<float*>(c),
                        ldc,
                        *static_cast<const float*>(alpha),
                        *static_cast<const float*>(beta)};
  if (!product.fits()) return CUBLAS_STATUS_INVALID_VALUE;
  enqueue_launch(handle->stream, [=] { product.run(); });
  return CUBLAS_STATUS_SUCCESS;
}

// NOLINTBEGIN(google-runtime-int, readability-non-const-parameter)
cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t a_op,
                                         cublasOperation_t b_op, int m, int n, int k,
                                         const float* alpha, const float* a, int lda,
                                         long long a_step, const float* b, int ldb,
                                         long long b_step, const float* beta, float* c, int ldc,
                                         long long c_step, int count) {
  std::vector<Product> products;
  products.reserve(count);
  for (int i = 0; i < count; ++i) {
    products.push_back({{a + i * a_step, lda, a_op != CUBLAS_OP_N, m, k},
                        {b + i * b_step, ldb, b_op != CUBLAS_OP_N, k, n},
                        c + i * c_step,
                        ldc,
                        *alpha,
                        *beta});
  }
  if (!products.front().fits() || !products.back().fits()) return CUBLAS_STATUS_INVALID_VALUE;
  enqueue_launch(handle->stream, [=] { std::ranges::for_each(products, &Product::run); });
  return CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(google-runtime-int, readability-non-const-parameter)

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* made, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t stride) {
  return create(made, {{kType, type}, {kRows, rows}, {kColumns, columns}, {kStride, stride}});
}
cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* made, cublasComputeType_t compute,
                                        cudaDataType_t /*scale*/) {
  return create(made, {{kType, compute}});
}
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* made) {
  return create(made, {});
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy(layout);
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t product) { return destroy(product); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy(preference);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  return set(product, attribute, value, bytes,
             attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER ? 8 : 4);
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  return set(preference, attribute, value, bytes,
             attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4);
}

// It finds no kernel for an output of one column, so that the tests take both ways.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*product*/, cublasLtMatrixLayout_t /*a*/,
    cublasLtMatrixLayout_t /*b*/, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preference, int /*wanted*/,
    cublasLtMatmulHeuristicResult_t results[], int* found) {
  *found = attributes(d)[kRows] > 1 ? 1 : 0;
  for (int i = 0; i < 4; ++i) {
    results->algo.data[i] = attributes(preference)
                                .try_emplace(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i, 256)
                                .first->second;
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t description,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* /*c*/, cublasLtMatrixLayout_t /*c_layout*/, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  Attributes& settings = attributes(description);
  const auto matrix = [&](const void* data, void* layout, bool transposed) {
    const auto number = [&](int name) { return static_cast<int>(attributes(layout)[name]); };
    return Matrix{data,
                  number(kStride),
                  transposed,
                  number(transposed ? kColumns : kRows),
                  number(transposed ? kRows : kColumns),
                  number(kType) == CUDA_R_16BF,
                  settings[kType] == CUBLAS_COMPUTE_32F_FAST_TF32};
  };
  const Matrix output = matrix(d, d_layout, false);
  const Product product{matrix(a, a_layout, settings[CUBLASLT_MATMUL_DESC_TRANSA] != CUBLAS_OP_N),
                        matrix(b, b_layout, settings[CUBLASLT_MATMUL_DESC_TRANSB] != CUBLAS_OP_N),
                        static_cast<float*>(d),
                        output.stride,
                        *static_cast<const float*>(alpha),
                        *static_cast<const float*>(beta)};
  const auto* biases = std::bit_cast<const float*>(settings[CUBLASLT_MATMUL_DESC_BIAS_POINTER]);
  const auto is_aligned = [&](const void* address, int which) {
    return reinterpret_cast<uintptr_t>(address) % algorithm->data[which] == 0;
  };
  require_device_memory(workspace, workspace_bytes);
  require_device_memory(biases, output.rows * sizeof(float));
  if (!product.fits() || product.left.rows != output.rows ||
      product.right.columns != output.columns || product.left.columns != product.right.rows ||
      !is_aligned(a, 0) || !is_aligned(b, 1) || !is_aligned(d, 3) || !is_aligned(biases, 3))
    return CUBLAS_STATUS_INVALID_VALUE;
  enqueue_launch(
      stream, [=, relu = settings[CUBLASLT_MATMUL_DESC_EPILOGUE] == CUBLASLT_EPILOGUE_RELU_BIAS] {
        product.run();
        for (int64_t j = 0; j < output.columns; ++j) {
          for (int64_t i = 0; i < output.rows; ++i) {
            float& value = product.result[i + j * output.stride];
            value += biases[i];
            if (relu && (value < 0 || (std::isnan(value) && relu_drops_nan()))) value = 0;
          }
        }
      });
  return CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(readability-i*-naming, readability-inconsistent-declaration-parameter-name)
