# `model-bundler runner build` drives this. By hand: cmake -DTORCH_ROOT=... -DEXECUTORCH_ROOT=...
cmake_minimum_required(VERSION 3.18)
project(model_bundler_runner CXX)

set(TORCH_ROOT "" CACHE PATH "For the lite engine: libtorch's folder, with include/ and lib/")
set(TORCH_CXX11_ABI 1 CACHE STRING "The _GLIBCXX_USE_CXX11_ABI that libtorch was built with")
set(EXECUTORCH_ROOT "" CACHE PATH "For the ExecuTorch engine: its folder, with include/ and lib/")
set(EXECUTORCH_VERSION "" CACHE STRING "What results call it")
set(CMAKE_CXX_STANDARD 17 CACHE STRING "Raise it if libtorch's headers ask for more")
set(PROGRAM main.cpp CACHE FILEPATH "The source to build")

add_compile_options(-Wall -Wextra)
add_executable(model-bundler-runner "${PROGRAM}")
find_package(Threads REQUIRED)

if(TORCH_ROOT)
  add_compile_definitions(WITH_LITE _GLIBCXX_USE_CXX11_ABI=${TORCH_CXX11_ABI})
  set(headers "${TORCH_ROOT}/include" "${TORCH_ROOT}/include/torch/csrc/api/include")
  if(PROGRAM MATCHES "main\\.cpp$")
    target_sources(model-bundler-runner PRIVATE lite.cpp)
  endif()
  target_include_directories(model-bundler-runner SYSTEM PRIVATE ${headers})
  set(lib "${TORCH_ROOT}/lib")
  if(EXISTS "${lib}/libtorch_cpu.a")
    # A mobile build. Operators register themselves, so the linker must not drop them as unused.
    file(GLOB archives "${lib}/*.a")
    list(FILTER archives EXCLUDE REGEX "/libtorch(_cpu)?\\.a$")
    set(torch -Wl,--whole-archive "${lib}/libtorch_cpu.a" -Wl,--no-whole-archive
      -Wl,--start-group ${archives} -Wl,--end-group)
  else()
    target_link_directories(model-bundler-runner PRIVATE "${lib}")
    set(torch torch_cpu c10 -Wl,--allow-shlib-undefined)
  endif()
endif()

if(EXECUTORCH_ROOT)
  add_compile_definitions(WITH_EXECUTORCH)
  # A library of its own, as ExecuTorch has other headers of the same names as libtorch's.
  add_library(engine STATIC executorch.cpp)
  target_compile_definitions(engine PRIVATE C10_USING_CUSTOM_GENERATED_MACROS
    ET_EVENT_TRACER_ENABLED "EXECUTORCH_VERSION=\"${EXECUTORCH_VERSION}\"")
  target_include_directories(engine SYSTEM PRIVATE "${EXECUTORCH_ROOT}/include"
    "${EXECUTORCH_ROOT}/include/executorch/runtime/core/portable_type/c10")
  target_link_directories(model-bundler-runner PRIVATE "${EXECUTORCH_ROOT}/lib")
  # Kernels and backends register themselves here too. XNNPACK must find its own thread pool
  # before libtorch's, so these come first.
  set(executorch engine -Wl,--no-as-needed executorch executorch_kernels_optimized
    executorch_kernels_quantized executorch_backend_xnnpack executorch_threadpool executorch_etdump)
endif()

target_link_libraries(model-bundler-runner PRIVATE ${executorch} ${torch} Threads::Threads ${CMAKE_DL_LIBS})
if(ANDROID)
  target_link_libraries(model-bundler-runner PRIVATE log)
endif()

# The libraries travel in lib/ beside the program.
set_target_properties(model-bundler-runner PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/lib")
