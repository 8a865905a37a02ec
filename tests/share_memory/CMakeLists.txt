# SPDX-License-Identifier: BSD-2-Clause
# See docs/share-memory.md.
add_executable(share_memory main.c forks.c in_place.c many.c mappings.c peers.c threads.c
	${PROJECT_SOURCE_DIR}/providers/soft/memory/interval_tree.c)
# The provider's calls reach the test's own munmap() and the like.
set_target_properties(share_memory PROPERTIES ENABLE_EXPORTS ON
	RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(share_memory PRIVATE soft_rig)

set(tests env ANYVERBS_SOFT=on ANYVERBS_LOG=debug $<TARGET_FILE:share_memory>)
add_isolated_test(NAME share-memory TIMEOUT 300 LABELS share-memory quick sanitize
	COMMAND ${tests} !child_*)
# A sanitizer's allocator may be locked in the child of a process that has threads.
add_isolated_test(NAME share-memory.fork TIMEOUT 300 LABELS share-memory quick
	COMMAND ${tests} child_*)
add_isolated_test(NAME share-memory.old-maps TIMEOUT 300 LABELS share-memory
	COMMAND ${tests} --old-maps *mapping*)

set(programs ${CMAKE_CURRENT_SOURCE_DIR}/programs)
foreach(suite conformance walk)
	add_isolated_test(NAME share-memory.${suite} ETH TIMEOUT 600 LABELS share-memory
		COMMAND ${programs} ${suite} $<TARGET_FILE:${suite}>)
endforeach()
foreach(program ucx libfabric mpi check)
	add_isolated_test(NAME share-memory.${program} ETH TIMEOUT 300 LABELS share-memory
		COMMAND ${programs} ${program})
endforeach()
