// What is not simulated. Each of these fails, and voids the call that it is in.
#include <stdexcept>

#include "api/entry.h"

using namespace cudasim;

#define VOIDS(name, reason, status) \
  EXPORT int name() {               \
    Entered entered;                \
    void_call(reason);              \
    return status;                  \
  }

// Closed libraries have no PTX, and a runtime of their own. Every use starts with one of these.
// For all of them 1 is a failure.
#define STARTS(library, name) VOIDS(name, "it needs " library ", which is closed", 1)
STARTS("cuDNN", cudnnCreate)
STARTS("cuDNN", cudnnBackendCreateDescriptor)
STARTS("cuDNN", cudnnCreateFilterDescriptor)
STARTS("cuDNN", cudnnCreateSpatialTransformerDescriptor)
STARTS("cuDNN", cudnnCreateTensorDescriptor)
STARTS("cuDSS", cudssCreate)
STARTS("cuFFT", cufftCreate)
STARTS("cuFFT", cufftPlanMany)
STARTS("cuRAND", curandCreateGenerator)
STARTS("cuSOLVER", cusolverDnCreate)
STARTS("cuSOLVER", cusolverSpCreate)
STARTS("cuSPARSE", cusparseCreate)
STARTS("cuSPARSELt", cusparseLtInit)

// MAGMA is open, but rests on those. torch starts it once, and makes a queue for each use.
SUCCEEDS(magma_init)
SUCCEEDS(magma_queue_destroy_internal)
SUCCEEDS(magma_queue_sync_internal)
EXPORT void magma_queue_create_from_cuda_internal() {
  {
    Entered entered;
    void_call("it needs MAGMA, which rests on closed libraries");
  }
  throw std::runtime_error("MAGMA is not simulated");  // it has no way to fail
}

ALSO_NAMED(magma_queue_create_from_cuda_internal, magma_queue_create_internal);

// A runtime that is not ours, static or for a function that we lack, comes here first.
// NVRTC asks too, and does without.
#define OTHER_RUNTIME(name)                                                                  \
  EXPORT int name() {                                                                        \
    Entered entered;                                                                         \
    if (device.status->activity != PREPARING)                                                \
      void_call("it uses a static runtime, a closed library or a function that is lacking"); \
    return NOT_SUPPORTED;                                                                    \
  }
OTHER_RUNTIME(cuDriverGetVersion)
OTHER_RUNTIME(cuGetExportTable)
OTHER_RUNTIME(cuGetProcAddress)
OTHER_RUNTIME(cuGetProcAddress_v2)

#define LACKS(name) VOIDS(name, "the stand-in lacks " #name, NOT_SUPPORTED)
LACKS(cudaDeviceGetDefaultMemPool)
LACKS(cudaGraphInstantiate)
LACKS(cudaGraphInstantiateWithFlags)
LACKS(cudaGraphLaunch)
LACKS(cudaIpcGetMemHandle)
LACKS(cudaIpcOpenMemHandle)
LACKS(cudaLibraryLoadData)
LACKS(cudaMallocManaged)
LACKS(cudaStreamBeginCapture)
LACKS(cuLaunchCooperativeKernel)
LACKS(cuLinkAddData_v2)
LACKS(cuLinkComplete)
LACKS(cuLinkCreate_v2)
LACKS(cuModuleLoad)
LACKS(cuTensorMapEncodeTiled)

// The rest of cuBLAS. The real one must never get one of our handles.
constexpr int CUBLAS_NOT_SUPPORTED = 15;
#define BLAS(name) \
  VOIDS(cublas##name, "it needs more of cuBLAS than its products", CUBLAS_NOT_SUPPORTED)
#define REAL(name) BLAS(S##name) BLAS(D##name)
#define COMPLEX(name) BLAS(C##name) BLAS(Z##name)
#define ALL(name) REAL(name) COMPLEX(name)
// clang-format off
ALL(axpy_v2) ALL(copy_v2) ALL(scal_v2) ALL(swap_v2) ALL(rot_v2) ALL(rotg_v2) ALL(geam) ALL(dgmm)
ALL(symm_v2) ALL(symv_v2) ALL(syr_v2) ALL(syr2_v2) ALL(syrk_v2) ALL(syr2k_v2)
ALL(trmm_v2) ALL(trmv_v2) ALL(trsm_v2) ALL(trsv_v2)
ALL(gelsBatched) ALL(geqrfBatched) ALL(getrfBatched) ALL(getriBatched) ALL(getrsBatched) ALL(trsmBatched)
REAL(asum_v2) REAL(nrm2_v2) REAL(ger_v2) REAL(rotm_v2) REAL(rotmg_v2)
COMPLEX(gerc_v2) COMPLEX(geru_v2) COMPLEX(hemm_v2) COMPLEX(hemv_v2) COMPLEX(her_v2) COMPLEX(her2_v2)
COMPLEX(herk_v2) COMPLEX(her2k_v2)
BLAS(Csrot_v2) BLAS(Zdrot_v2) BLAS(Csscal_v2) BLAS(Zdscal_v2) BLAS(Scasum_v2) BLAS(Dzasum_v2)
BLAS(Scnrm2_v2) BLAS(Dznrm2_v2) BLAS(Isamax_v2) BLAS(Idamax_v2) BLAS(Icamax_v2) BLAS(Izamax_v2)
BLAS(Isamin_v2) BLAS(Idamin_v2) BLAS(Icamin_v2) BLAS(Izamin_v2)
BLAS(GetMatrixAsync) BLAS(SetMatrixAsync) BLAS(GetVectorAsync) BLAS(SetVectorAsync)
BLAS(LtMatmulAlgoCheck) BLAS(LtMatmulAlgoInit) BLAS(LtMatmulAlgoConfigGetAttribute)
BLAS(LtMatmulAlgoConfigSetAttribute) BLAS(LtMatrixTransform)
