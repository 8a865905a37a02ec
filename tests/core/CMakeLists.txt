# SPDX-License-Identifier: BSD-2-Clause
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# The library's own objects, with their calls into the kernel and the allocator redirected.
add_library(ibverbs_fake SHARED fake_kernel.c)
target_link_libraries(ibverbs_fake PRIVATE ibverbs_objects)
target_include_directories(ibverbs_fake PUBLIC ${PROJECT_SOURCE_DIR}/libibverbs/include)
target_link_options(ibverbs_fake PRIVATE
	LINKER:--version-script=${PROJECT_SOURCE_DIR}/libibverbs/libibverbs.map
	LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/fake_kernel.map)
set_target_properties(ibverbs_fake PROPERTIES
	LINK_DEPENDS ${PROJECT_SOURCE_DIR}/libibverbs/libibverbs.map)
foreach(function open write ioctl malloc calloc aligned_alloc reallocarray strdup free)
	target_link_options(ibverbs_fake PRIVATE LINKER:--wrap=${function})
endforeach()

function(add_test_provider name folder)
	add_library(core_${name}_provider MODULE ${name}_provider.c)
	target_link_libraries(core_${name}_provider PRIVATE ibverbs_fake)
	set_target_properties(core_${name}_provider PROPERTIES PREFIX "" OUTPUT_NAME ${name}
		LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
endfunction()
add_test_provider(fake anyverbs)
add_test_provider(hollow anyverbs/software)

add_library(core_checks STATIC checks.c machine.c)
target_include_directories(core_checks PUBLIC ${PROJECT_SOURCE_DIR}/libibverbs/include)
target_link_libraries(core_checks PUBLIC PkgConfig::CMOCKA Threads::Threads)

foreach(subject discovery commands reasons events process neighbour)
	add_executable(core_${subject} ${subject}.c)
	target_link_libraries(core_${subject} PRIVATE core_checks ibverbs_fake)
	add_dependencies(core_${subject} core_fake_provider core_hollow_provider)
endforeach()
foreach(subject discovery commands reasons events process)
	add_test(NAME core.${subject} COMMAND core_${subject})
	set_tests_properties(core.${subject} PROPERTIES TIMEOUT 60 LABELS "core;quick;sanitize")
endforeach()
set_property(TEST core.events APPEND PROPERTY LABELS tsan)

add_executable(core_host host.c)
target_link_libraries(core_host PRIVATE core_checks ibverbs)
add_isolated_test(NAME core.host TIMEOUT 60 LABELS core quick sanitize
	COMMAND $<TARGET_FILE:core_host>)

add_isolated_test(NAME core.neighbour ROOT TIMEOUT 60 LABELS core sanitize
	COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/with-neighbour $<TARGET_FILE:core_neighbour>)

add_isolated_test(NAME core.outside ROOT TIMEOUT 120 LABELS core quick
	COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/outside/run ${PROJECT_BINARY_DIR} ${CMAKE_C_COMPILER})
# The script builds these for real; this gives them our warnings and linters.
add_library(core_outside OBJECT outside/tiny.c outside/use.c)
target_link_libraries(core_outside PRIVATE ibverbs)

add_executable(core_guest guest.c)
target_link_libraries(core_guest PRIVATE core_checks ibverbs)
add_vm_job(NAME core TIMEOUT 120 LABELS core COMMAND $<TARGET_FILE:core_guest>)
# One case, since valgrind under emulation is slow. The sanitizer build looks for leaks.
add_vm_job(NAME core.memcheck KERNELS 6.1 TIMEOUT 400 LABELS core
	COMMAND valgrind -q --error-exitcode=1 --leak-check=no --read-inline-info=no
		$<TARGET_FILE:core_guest> every_reply_is_defined)
