# `model-bundler runner build` drives this. By hand: cmake -DTORCH_ROOT=... -DEXECUTORCH_ROOT=...
cmake_minimum_required(VERSION 3.18)
project(model_bundler_runner CXX)

set(TORCH_ROOT "" CACHE PATH "For the lite engine: libtorch's folder, or an unpacked AAR")
set(TORCH_AAR_LIBRARY "" CACHE FILEPATH "In an AAR, the libpytorch_jni_lite.so to link with")
set(TORCH_CXX11_ABI 1 CACHE STRING "The _GLIBCXX_USE_CXX11_ABI that libtorch was built with")
set(EXECUTORCH_ROOT "" CACHE PATH "For the ExecuTorch engine: its folder, with include/ and lib/")
set(executorch_DIR "" CACHE PATH "In a static build of ExecuTorch, the folder of its CMake package")
set(LLM_KERNELS "" CACHE FILEPATH "In ExecuTorch's wheel, the library of custom attention kernels")
set(EXECUTORCH_BINDING "" CACHE STRING "The file name of the Python binding that it asks for")
set(EXECUTORCH_VERSION "" CACHE STRING "What results call it")
set(CMAKE_CXX_STANDARD 17 CACHE STRING "Raise it if libtorch's headers ask for more")
set(PROGRAM "" CACHE FILEPATH "Another program to build on libtorch, in place of the runner")
option(PORTABLE "Take the compiler's loader and libc along, so as to run on Android too")

# The libraries travel in lib/ beside the program.
set(carried "${CMAKE_BINARY_DIR}/lib")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${carried}")
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
if(APPLE)
  set(CMAKE_INSTALL_RPATH "@loader_path/lib" "@loader_path")
else()
  set(CMAKE_INSTALL_RPATH "$ORIGIN/lib" "$ORIGIN")
  set(allow_undefined -Wl,--allow-shlib-undefined)
  set(keep_unused -Wl,--no-as-needed)
endif()
add_compile_options(-Wall -Wextra)

if(PORTABLE)
  set(loader ld-linux-aarch64.so.1)
  foreach(name ${loader} libc.so.6 libm.so.6 libdl.so.2 libpthread.so.0 librt.so.1 libgcc_s.so.1
      libstdc++.so.6)
    execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -print-file-name=${name}
      OUTPUT_VARIABLE path OUTPUT_STRIP_TRAILING_WHITESPACE)
    if(NOT IS_ABSOLUTE "${path}")
      message(FATAL_ERROR "The compiler has no ${name}. --arm64 needs one for Linux with glibc.")
    endif()
    get_filename_component(path "${path}" REALPATH)
    configure_file("${path}" "${carried}/${name}" COPYONLY)
  endforeach()
  add_executable(launcher launcher.cpp)
  set_target_properties(launcher PROPERTIES OUTPUT_NAME model-bundler-runner SKIP_BUILD_RPATH ON
    INSTALL_RPATH "")
  target_compile_definitions(launcher PRIVATE "LOADER=\"${loader}\"")
  target_link_options(launcher PRIVATE -static -s)
elseif(ANDROID_STL STREQUAL "c++_shared")
  # An AAR has a copy too, but the runner may need what only this NDK's has.
  set(path "${CMAKE_SYSROOT}/usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/libc++_shared.so")
  if(EXISTS "${path}")
    configure_file("${path}" "${carried}/libc++_shared.so" COPYONLY)
  endif()
endif()

find_package(Threads REQUIRED)
link_libraries(Threads::Threads ${CMAKE_DL_LIBS} $<$<BOOL:${ANDROID}>:log>)
if(TORCH_ROOT)
  add_compile_definitions(_GLIBCXX_USE_CXX11_ABI=${TORCH_CXX11_ABI})
endif()
add_executable(runner $<IF:$<BOOL:${PROGRAM}>,${PROGRAM},main.cpp>)
if(PORTABLE)
  set_target_properties(runner PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${carried}")
  target_compile_definitions(runner PRIVATE PORTABLE)
else()
  set_target_properties(runner PROPERTIES OUTPUT_NAME model-bundler-runner)
endif()

# A lone engine is part of the program. Two are loaded apart: see engine.h.
macro(add_engine name)
  string(TOUPPER "WITH_${name}" flag)
  target_compile_definitions(runner PRIVATE ${flag})
  if(TORCH_ROOT AND EXECUTORCH_ROOT)
    set(engine engine_${name})
    add_library(${engine} MODULE ${name}.cpp)
  else()
    set(engine runner)
    target_sources(${engine} PRIVATE $<$<NOT:$<BOOL:${PROGRAM}>>:${name}.cpp>)
  endif()
endmacro()

if(TORCH_ROOT)
  add_engine(lite)
  set(headers "${TORCH_ROOT}/include")
  set(lib "${TORCH_ROOT}/lib")
  if(TORCH_AAR_LIBRARY)
    set(headers "${TORCH_ROOT}/headers")
    target_link_libraries(${engine} PRIVATE "${TORCH_AAR_LIBRARY}" ${allow_undefined})
  elseif(EXISTS "${lib}/libtorch_cpu.a")
    # A mobile build. Operators register themselves, so the linker must not drop them as unused.
    file(GLOB archives "${lib}/*.a")
    list(FILTER archives EXCLUDE REGEX "/libtorch(_cpu)?\\.a$")
    if(APPLE)
      target_link_libraries(${engine} PRIVATE -Wl,-force_load "${lib}/libtorch_cpu.a" ${archives}
        "-framework Accelerate")
    else()
      target_link_libraries(${engine} PRIVATE -Wl,--whole-archive "${lib}/libtorch_cpu.a"
        -Wl,--no-whole-archive -Wl,--start-group ${archives} -Wl,--end-group)
    endif()
  else()
    target_link_directories(${engine} PRIVATE "${lib}")
    target_link_libraries(${engine} PRIVATE torch_cpu c10 ${allow_undefined})
  endif()
  target_include_directories(${engine} SYSTEM PRIVATE
    "${headers}" "${headers}/torch/csrc/api/include")
endif()

if(EXECUTORCH_ROOT)
  add_engine(executorch)
  target_sources(${engine} PRIVATE executorch_module.cpp)
  target_compile_definitions(${engine} PRIVATE C10_USING_CUSTOM_GENERATED_MACROS
    "EXECUTORCH_VERSION=\"${EXECUTORCH_VERSION}\"")
  target_include_directories(${engine} SYSTEM PRIVATE "${EXECUTORCH_ROOT}/include"
    "${EXECUTORCH_ROOT}/include/executorch/runtime/core/portable_type/c10")
  if(executorch_DIR)
    # The package looks for its dependencies, and the NDK lets it look only under these roots.
    list(APPEND CMAKE_FIND_ROOT_PATH "${EXECUTORCH_ROOT}")
    list(APPEND CMAKE_PREFIX_PATH "${EXECUTORCH_ROOT}")
    find_package(executorch CONFIG REQUIRED)
    # These targets bring the options that keep kernels and backends from being dropped.
    target_link_libraries(${engine} PRIVATE executorch executorch_backends executorch_kernels
      extension_module_static extension_threadpool)
  else()
    target_compile_definitions(${engine} PRIVATE ET_EVENT_TRACER_ENABLED)
    target_link_directories(${engine} PRIVATE "${EXECUTORCH_ROOT}/lib")
    # Kernels and backends register themselves here too.
    target_link_libraries(${engine} PRIVATE ${keep_unused} executorch
      executorch_kernels_optimized executorch_kernels_quantized executorch_backend_xnnpack
      executorch_threadpool executorch_etdump)
  endif()
  if(LLM_KERNELS)
    # That library is linked with libtorch and with the Python binding, of which it uses nothing.
    # This empty one answers to the binding's name, and brings the rest from lib/.
    file(WRITE "${CMAKE_BINARY_DIR}/empty.cpp" "")
    add_library(llm_kernels MODULE "${CMAKE_BINARY_DIR}/empty.cpp")
    get_filename_component(folder "${LLM_KERNELS}" DIRECTORY)
    target_link_directories(llm_kernels PRIVATE "${TORCH_ROOT}/lib" "${folder}")
    target_link_libraries(llm_kernels PRIVATE ${keep_unused} torch torch_cpu c10 custom_ops_aot_lib)
    target_link_options(llm_kernels PRIVATE "-Wl,-soname,${EXECUTORCH_BINDING}")
    target_compile_definitions(${engine} PRIVATE WITH_LLM_KERNELS)
  endif()
endif()
