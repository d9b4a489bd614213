// Stands in for hipBLAS 3, whose header Debian lacks. It multiplies on the CPU, and refuses what
// hipBLAS's table of supported types does not list.

#include <stdint.h>
#include <string.h>

enum { SUCCESS = 0, INVALID_VALUE = 3, NOT_SUPPORTED = 7 };
enum { R_32F = 0, R_64F = 1, R_16F = 2, R_16BF = 14 };
enum { COMPUTE_32F = 2, COMPUTE_64F = 7, OP_N = 111, GEMM_DEFAULT = 160 };

static int own_handle;
void* blas_stream;

const char* hipblasStatusToString(int status) {
    return status == INVALID_VALUE ? "HIPBLAS_STATUS_INVALID_VALUE" : "HIPBLAS_STATUS_NOT_SUPPORTED";
}

int hipblasCreate(void** handle) { return *handle = &own_handle, SUCCESS; }

int hipblasSetStream(void* handle, void* stream) {
    blas_stream = stream;
    return handle == &own_handle ? SUCCESS : INVALID_VALUE;
}

static double get(const void* matrix, int type, int i) {
    if (type == R_64F) return ((const double*)matrix)[i];
    if (type == R_32F) return ((const float*)matrix)[i];
    if (type == R_16F) return ((const _Float16*)matrix)[i];
    const uint32_t bits = (uint32_t)((const uint16_t*)matrix)[i] << 16;
    float value;
    memcpy(&value, &bits, 4);
    return value;
}

static void set(void* matrix, int type, int i, double value) {
    const float single = value;
    uint32_t bits;
    memcpy(&bits, &single, 4);
    if (type == R_64F) ((double*)matrix)[i] = value;
    else if (type == R_32F) ((float*)matrix)[i] = single;
    else if (type == R_16F) ((_Float16*)matrix)[i] = single;
    else ((uint16_t*)matrix)[i] = bits >> 16;
}

int hipblasGemmEx(void* handle, int a_op, int b_op, int m, int n, int k, const void* alpha,
                  const void* a, int type, int lda, const void* b, int b_type, int ldb,
                  const void* beta, void* c, int c_type, int ldc, int compute_type, int algorithm) {
    if (handle != &own_handle || !a || lda < m || ldb < k || ldc < m) return INVALID_VALUE;
    const int is_known = type == R_32F || type == R_64F || type == R_16F || type == R_16BF;
    if (!is_known || b_type != type || c_type != type || a_op != OP_N || b_op != OP_N ||
        compute_type != (type == R_64F ? COMPUTE_64F : COMPUTE_32F) || algorithm != GEMM_DEFAULT)
        return NOT_SUPPORTED;
    const int scalar = type == R_64F ? R_64F : R_32F;
    for (int column = 0; column < n; ++column) {
        for (int row = 0; row < m; ++row) {
            double sum = 0;
            for (int i = 0; i < k; ++i)
                sum += get(a, type, row + i * lda) * get(b, type, i + column * ldb);
            const int at = row + column * ldc;
            set(c, type, at, get(alpha, scalar, 0) * sum + get(beta, scalar, 0) * get(c, type, at));
        }
    }
    return SUCCESS;
}

int hipblasGemmStridedBatchedEx(void* handle, int a_op, int b_op, int m, int n, int k,
                                const void* alpha, const char* a, int type, int lda, int64_t a_stride,
                                const char* b, int b_type, int ldb, int64_t b_stride, const void* beta,
                                char* c, int c_type, int ldc, int64_t c_stride, int batch_count,
                                int compute_type, int algorithm) {
    const int bytes = type == R_64F ? 8 : type == R_32F ? 4 : 2;
    int status = SUCCESS;
    for (int i = 0; i < batch_count && status == SUCCESS; ++i)
        status = hipblasGemmEx(handle, a_op, b_op, m, n, k, alpha, a + i * a_stride * bytes, type, lda,
                               b + i * b_stride * bytes, b_type, ldb, beta, c + i * c_stride * bytes,
                               c_type, ldc, compute_type, algorithm);
    return status;
}
