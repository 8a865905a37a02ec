# SPDX-License-Identifier: BSD-2-Clause
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# The random walk in tests/walk is built on this too.
add_library(conformance_harness STATIC harness/check.c harness/cm.c harness/end.c harness/events.c
	harness/memory.c harness/multicast.c harness/qp.c harness/remote.c harness/work.c)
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

# on_soft0(NAME LABELS [ISOLATION] COMMAND program argument...)
function(on_soft0 name labels)
	add_isolated_test(NAME conformance.${name} TIMEOUT 600 LABELS conformance ${labels} ${ARGN})
	set_property(TEST conformance.${name} APPEND PROPERTY ENVIRONMENT ANYVERBS_SOFT=on)
endfunction()

set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(suite ${suite} --device soft0)
set(extended --post wr --poll ex)
set(data_paths send.* rdma.* protection.* retry.* srq.* windows.* xrc.*)

on_soft0(contexts "quick;sanitize" COMMAND ${suite})
on_soft0(processes "quick;sanitize" ETH COMMAND ${suite} --far process ${extended}
	--memory unaligned)
on_soft0(one-context "" COMMAND ${suite} --far same --memory stack ${data_paths})
on_soft0(shared-memory "" COMMAND ${suite} --far process --memory memfd ${data_paths} placement.*)
on_soft0(cm "" COMMAND ${suite} --far process --cm 127.0.0.1 --memory file send.*/rc rdma.*/rc)
on_soft0(seccomp "" COMMAND $<TARGET_FILE:deny_process_vm> ${suite} --far process
	${data_paths} paging.*)
on_soft0(two-users "" ROOT COMMAND ${here}/as-two-users ${suite}
	--known ${here}/known-two-users.txt --memory memfd ${data_paths})
on_soft0(gigabyte "" COMMAND ${suite} --far process --huge --patience 60000 send.gigabyte/rc)
on_soft0(threads tsan COMMAND ${suite} threads.* channel.* retry.* srq.* rdma.*/rc)
on_soft0(threads.one-context tsan COMMAND ${suite} --far same ${extended} threads.*)
# Queues keep moving between lanes, with requests under way.
set(random_lanes env ANYVERBS_SOFT_LANES=random)
on_soft0(lanes sanitize COMMAND ${random_lanes} ${suite} --far process ${data_paths} datagram.*
	states.* cq.*)
on_soft0(lanes.threads tsan COMMAND ${random_lanes} ${suite} threads.* channel.* srq.* rdma.*/rc)
on_soft0(runner quick COMMAND ${here}/test-runner $<TARGET_FILE:conformance>)
