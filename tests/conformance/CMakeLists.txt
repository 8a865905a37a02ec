# SPDX-License-Identifier: BSD-2-Clause
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# The random walk in tests/walk is built on this too.
add_library(conformance_harness STATIC harness/check.c harness/cm.c harness/end.c harness/events.c
	harness/memory.c harness/qp.c harness/remote.c harness/work.c)
target_link_libraries(conformance_harness PUBLIC rdmacm ibverbs PkgConfig::CMOCKA Threads::Threads
	${CMAKE_DL_LIBS})

file(GLOB tests CONFIGURE_DEPENDS *.c)
add_executable(conformance harness/known.c harness/main.c harness/schedule.c ${tests})
target_link_libraries(conformance PRIVATE conformance_harness)
# With no run path, LD_LIBRARY_PATH alone chooses between our libraries and the distribution's.
set_target_properties(conformance PROPERTIES SKIP_BUILD_RPATH ON
	RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(deny_process_vm harness/deny_process_vm.c)
set_target_properties(deny_process_vm PROPERTIES
	RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

set(suite $<TARGET_FILE:conformance> --jobs 2 --pin-skips --known ${CMAKE_CURRENT_SOURCE_DIR}/known.txt)

# The stock stack passing is the evidence that the expectations are right.
add_vm_job(NAME conformance.stock STOCK TIMEOUT 400 LABELS conformance COMMAND ${suite})
add_vm_job(NAME conformance TIMEOUT 400 LABELS conformance COMMAND ${suite})
add_vm_job(NAME conformance.extended TIMEOUT 200 LABELS conformance
	COMMAND ${suite} --far process --post wr --poll ex --cm 192.0.2.2
		send.* rdma.* posting.* windows.*_2/rc windows.*invalidation/rc !*/uc !*/xrc)
add_vm_job(NAME conformance.siw DEVICE siw TIMEOUT 300 LABELS conformance
	COMMAND ${suite} --cm 192.0.2.2 !*/uc !*/ud !*/xrc)
