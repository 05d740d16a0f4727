find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(snugfit_solver NB_STATIC NB_DOMAIN snugfit_solver NOMINSIZE ${sources})
set_target_properties(snugfit_solver PROPERTIES OUTPUT_NAME _native)
target_link_libraries(snugfit_solver PRIVATE Threads::Threads)
if(NOT MSVC)
  # Fused multiply-adds would make the same effort give different plans on different processors.
  target_compile_options(snugfit_solver PRIVATE -Wall -Wextra -ffp-contract=off)
endif()
install(TARGETS snugfit_solver LIBRARY DESTINATION snugfit/solver)
