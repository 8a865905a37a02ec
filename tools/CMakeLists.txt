# SPDX-License-Identifier: BSD-2-Clause

# The tools build with nothing more than the libraries need. Without json-c they refuse --json.
pkg_check_modules(JSON_C QUIET IMPORTED_TARGET json-c>=0.14)
add_library(tools_common STATIC common.c)
target_link_libraries(tools_common PUBLIC ibverbs)
if(JSON_C_FOUND)
	target_sources(tools_common PRIVATE json.c)
	target_link_libraries(tools_common PUBLIC PkgConfig::JSON_C)
else()
	target_sources(tools_common PRIVATE json_absent.c)
	message(NOTICE "The tools will lack --json. For it, install libjson-c-dev (Debian) or json-c-devel (Fedora).")
endif()

file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})

# A tool finds our library relative to itself, whatever LD_LIBRARY_PATH says.
function(add_tool name)
	add_executable(${name} ${ARGN})
	target_link_libraries(${name} PRIVATE tools_common)
	target_link_options(${name} PRIVATE LINKER:--disable-new-dtags)
	set_target_properties(${name} PROPERTIES
		BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH "$ORIGIN/${libraries}")
	install(TARGETS ${name})
endfunction()

add_tool(ibv_devices ibv_devices.c)
add_tool(ibv_devinfo ibv_devinfo.c report.c describe_device.c describe_port.c)
add_tool(ibv_asyncwatch ibv_asyncwatch.c)
add_tool(anyverbs anyverbs/main.c anyverbs/contexts.c anyverbs/fault.c anyverbs/top.c
	anyverbs/top_view.c ${PROJECT_SOURCE_DIR}/providers/soft/abi/fault_setting.c)
target_link_libraries(anyverbs PRIVATE ${CMAKE_DL_LIBS})
foreach(part main capture check check_report child like program segment traffic)
	target_sources(anyverbs PRIVATE anyverbs/run/${part}.c)
endforeach()
foreach(part check_print check_record suppressions)
	target_sources(anyverbs PRIVATE ${PROJECT_SOURCE_DIR}/providers/soft/abi/${part}.c)
endforeach()
foreach(part main machine port route transfer exchange peer obstacle serve)
	target_sources(anyverbs PRIVATE anyverbs/doctor/${part}.c)
endforeach()
foreach(part main access server poller reply devices sysfs cm_session cm_command cm_event cm_id)
	target_sources(anyverbs PRIVATE anyverbs/lend/${part}.c)
endforeach()
target_sources(anyverbs PRIVATE anyverbs/sweep/main.c anyverbs/sweep/trial.c)
foreach(part cluster keeper launch names network on user_namespace)
	target_sources(anyverbs PRIVATE anyverbs/hosts/${part}.c)
endforeach()
target_link_libraries(anyverbs PRIVATE rdmacm PkgConfig::LIBNL)

pkg_check_modules(NCURSES QUIET IMPORTED_TARGET ncurses)
if(NCURSES_FOUND)
	target_sources(anyverbs PRIVATE anyverbs/top_screen.c)
	target_link_libraries(anyverbs PRIVATE PkgConfig::NCURSES)
else()
	target_sources(anyverbs PRIVATE anyverbs/top_screen_absent.c)
	message(NOTICE "anyverbs top will print plain tables. For a full screen, install libncurses-dev (Debian) or ncurses-devel (Fedora).")
endif()

add_subdirectory(backtrace)
add_dependencies(anyverbs anyverbs-backtrace)

# The preload stands in front of glibc's own entry points.
include(CheckSymbolExists)
check_symbol_exists(__GLIBC__ features.h HAVE_GLIBC)
if(HAVE_GLIBC)
	add_subdirectory(preload)
	add_dependencies(anyverbs anyverbs-preload)
else()
	message(NOTICE "anyverbs run will not show soft0 in sysfs, which needs glibc.")
endif()

# It makes system calls by itself.
if(HAVE_GLIBC AND CMAKE_SIZEOF_VOID_P EQUAL 8 AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
	add_subdirectory(audit)
	add_dependencies(anyverbs anyverbs-audit)
else()
	message(NOTICE "anyverbs run will need --preload for programs that bring their own libibverbs.")
endif()
