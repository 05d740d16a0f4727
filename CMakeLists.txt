cmake_minimum_required(VERSION 3.18...3.30)
project(snugfit LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

add_subdirectory(cpp/solver)
add_subdirectory(cpp/dlpack)
add_subdirectory(cpp/heap)
