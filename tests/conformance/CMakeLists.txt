# SPDX-License-Identifier: BSD-2-Clause
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB sources CONFIGURE_DEPENDS *.c harness/*.c)
add_executable(conformance ${sources})
target_link_libraries(conformance PRIVATE rdmacm ibverbs PkgConfig::CMOCKA Threads::Threads
	${CMAKE_DL_LIBS})
# With no run path, LD_LIBRARY_PATH alone chooses between our libraries and the distribution's.
set_target_properties(conformance PROPERTIES SKIP_BUILD_RPATH ON
	RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

set(suite $<TARGET_FILE:conformance> --jobs 2 --pin-skips --known ${CMAKE_CURRENT_SOURCE_DIR}/known.txt)

# The stock stack passing is the evidence that the expectations are right.
add_vm_job(NAME conformance.stock STOCK TIMEOUT 400 LABELS conformance COMMAND ${suite})
