# `model-bundler runner build` drives this. By hand: cmake -DTORCH_ROOT=<folder with include/ and lib/>
cmake_minimum_required(VERSION 3.18)
project(model_bundler_runner CXX)

set(TORCH_ROOT "" CACHE PATH "libtorch: the folder that holds include/ and lib/")
set(TORCH_CXX11_ABI 1 CACHE STRING "The _GLIBCXX_USE_CXX11_ABI that libtorch was built with")
set(CMAKE_CXX_STANDARD 17 CACHE STRING "Raise it if libtorch's headers ask for more")
set(PROGRAM main.cpp CACHE FILEPATH "The source to build")

add_executable(model-bundler-runner "${PROGRAM}")
target_compile_definitions(model-bundler-runner PRIVATE _GLIBCXX_USE_CXX11_ABI=${TORCH_CXX11_ABI})
target_compile_options(model-bundler-runner PRIVATE -Wall -Wextra)
target_include_directories(model-bundler-runner SYSTEM PRIVATE
  "${TORCH_ROOT}/include" "${TORCH_ROOT}/include/torch/csrc/api/include")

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
find_package(Threads REQUIRED)
target_link_libraries(model-bundler-runner PRIVATE ${torch} Threads::Threads ${CMAKE_DL_LIBS})
if(ANDROID)
  target_link_libraries(model-bundler-runner PRIVATE log)
endif()

# The libraries travel in lib/ beside the program.
set_target_properties(model-bundler-runner PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/lib")
