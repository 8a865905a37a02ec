# SPDX-License-Identifier: BSD-2-Clause
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(library ${PROJECT_SOURCE_DIR}/librdmacm)

add_library(cm_steps STATIC common.c)
target_link_libraries(cm_steps PUBLIC rdmacm)
add_library(cm_messages STATIC ${library}/address.c ${library}/mad.c)
target_link_libraries(cm_messages PUBLIC rdmacm)

add_executable(cm_scenarios
	trace.c trace_addresses.c trace_connections.c trace_deaths.c trace_services.c)
target_link_libraries(cm_scenarios PRIVATE cm_steps)

foreach(name both devices faults front handshake kernel process software)
	add_executable(cm_${name} ${name}.c)
	target_link_libraries(cm_${name} PRIVATE cm_steps cm_messages PkgConfig::CMOCKA)
endforeach()
target_sources(cm_handshake PRIVATE ${library}/soft/handshake.c)

add_test(NAME cm.handshake COMMAND cm_handshake)
set_tests_properties(cm.handshake PROPERTIES LABELS "cm;quick;sanitize" TIMEOUT 60)

# One trace for rdma-core on rxe, ours on rxe, and ours on soft0.
set(compare ${here}/compare $<TARGET_FILE:cm_scenarios>)
add_vm_job(NAME cm.trace.stock STOCK KERNELS 6.12 TIMEOUT 240 LABELS cm
	COMMAND ${compare} guest)
add_vm_job(NAME cm.trace TIMEOUT 240 LABELS cm COMMAND ${compare} guest)
add_vm_job(NAME cm.front TIMEOUT 120 LABELS cm COMMAND $<TARGET_FILE:cm_front> 192.0.2.2)
add_vm_job(NAME cm.programs TIMEOUT 240 LABELS cm clients
	COMMAND ${here}/programs rxe 192.0.2.2 $<TARGET_FILE:connect>)

if(TARGET provider_soft)
	set(soft env ANYVERBS_SOFT=on)
	add_isolated_test(NAME cm.trace TIMEOUT 120 LABELS cm sanitize
		COMMAND ${soft} ${compare} 127.0.0.1 ::1)
	add_isolated_test(NAME cm.front TIMEOUT 60 LABELS cm quick sanitize tsan
		COMMAND ${soft} $<TARGET_FILE:cm_front>)
	add_isolated_test(NAME cm.software ETH TIMEOUT 60 LABELS cm sanitize
		COMMAND ${soft} $<TARGET_FILE:cm_software>)
	add_isolated_test(NAME cm.process ROOT TIMEOUT 150 LABELS cm quick sanitize
		COMMAND ${soft} $<TARGET_FILE:cm_process>)
	add_isolated_test(NAME cm.valgrind TIMEOUT 120 LABELS cm
		COMMAND ${soft} valgrind -q --error-exitcode=9 --leak-check=full --show-leak-kinds=definite
		--errors-for-leak-kinds=definite $<TARGET_FILE:cm_process> once)
	foreach(provider other soft)
		set(folder ${CMAKE_CURRENT_BINARY_DIR}/${provider})
		add_library(cm_mock_${provider} MODULE mock_provider.c)
		target_compile_definitions(cm_mock_${provider} PRIVATE PROVIDER="${provider}")
		target_link_libraries(cm_mock_${provider} PRIVATE ibverbs)
		set_target_properties(cm_mock_${provider} PROPERTIES PREFIX "" OUTPUT_NAME mock
			LIBRARY_OUTPUT_DIRECTORY ${folder}/software)
		add_dependencies(cm_devices cm_mock_${provider})
		add_isolated_test(NAME cm.devices.${provider} TIMEOUT 60 LABELS cm quick sanitize
			COMMAND ${soft} ANYVERBS_PROVIDER_PATH=${folder} $<TARGET_FILE:cm_devices> ${provider})
	endforeach()
	add_isolated_test(NAME cm.faults TIMEOUT 60 LABELS cm diagnose sanitize tsan
		COMMAND ${soft} $<TARGET_FILE:cm_faults> $<TARGET_FILE:anyverbs>)
	add_isolated_test(NAME cm.programs ETH TIMEOUT 240 LABELS cm clients
		COMMAND ${soft} ${here}/programs soft 192.0.2.2 $<TARGET_FILE:connect>)
	add_vm_job(NAME cm.both TIMEOUT 120 LABELS cm COMMAND ${soft} $<TARGET_FILE:cm_both>)
	set(cache $ENV{XDG_CACHE_HOME})
	if(NOT cache)
		set(cache $ENV{HOME}/.cache)
	endif()
	add_vm_job(NAME cm.kernel TIMEOUT 120 LABELS cm
		COMMAND ${here}/autoload ${cache}/anyverbs ${soft} $<TARGET_FILE:cm_kernel>)
endif()
