# SPDX-License-Identifier: BSD-2-Clause
# Build it from a source tarball with: rpmbuild -tb anyverbs-VERSION.tar.gz

%global private %{_prefix}/lib/anyverbs
# The private libraries must neither satisfy other packages nor pull in rdma-core's.
%global __provides_exclude_from ^(%{private}|%{_libdir}/anyverbs-system)/
%global __requires_exclude ^lib(ibverbs|rdmacm)[.]so
# The tools find the private libraries by their run path.
%global __brp_check_rpaths %{nil}
# Links by build id belong with the debug packages.
%global _build_id_links alldebug

Name:           anyverbs
Version:        0.2.0
Release:        1%{?dist}
Summary:        RDMA verbs on any Linux machine
License:        BSD-2-Clause
Source0:        %{name}-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64

BuildRequires:  cmake >= 3.16
BuildRequires:  gcc
BuildRequires:  make
BuildRequires:  pkgconfig(json-c)
BuildRequires:  pkgconfig(libdeflate)
BuildRequires:  pkgconfig(libdw)
%if 0%{?fedora}
BuildRequires:  pkgconfig(libisal)
%endif
BuildRequires:  pkgconfig(libnl-3.0)
BuildRequires:  pkgconfig(libnl-route-3.0)
BuildRequires:  pkgconfig(ncurses)
BuildRequires:  valgrind-devel

%description
"anyverbs run PROGRAM" runs an unmodified RDMA program on the anyverbs
libraries. Their software device, soft0, needs no hardware, kernel module or
privilege.

The libraries and providers lie in a private folder, so this package installs
beside rdma-core and changes nothing for other programs.

%package devel
Summary:        Development files for anyverbs
Requires:       %{name}%{?_isa} = %{version}-%{release}
# For a static link.
Recommends:     pkgconfig(libdeflate) pkgconfig(libnl-route-3.0)

%description devel
Headers, static libraries and manuals for building a program or a provider
against anyverbs, with "pkg-config anyverbs" or CMake's find_package(anyverbs).

%package system
Summary:        The verbs library of anyverbs ahead of the system's libibverbs
Requires:       %{name}%{?_isa} = %{version}-%{release}
Requires:       libibverbs%{?_isa}

%description system
Puts the verbs library of anyverbs ahead of rdma-core's for every program. The
software device soft0 stays off unless ANYVERBS_SOFT=on is set.

It drives the kernel's rxe and siw devices itself. Every other adapter goes on
using rdma-core's providers and direct verbs, beneath it. To go back, remove
this package.

The connection manager of anyverbs has no rsockets, so it does not take the
place of librdmacm.

%prep
%setup -q

%build
%set_build_flags
cmake -S . -B build-rpm -DCMAKE_BUILD_TYPE=None \
    -DCMAKE_INSTALL_PREFIX=%{_prefix} -DANYVERBS_SYSTEM_LIBDIR=%{_lib}
cmake --build build-rpm %{?_smp_mflags}

%install
DESTDIR=%{buildroot} cmake --install build-rpm
# Fedora's tools strip, and read the dependencies of, only what is executable.
find %{buildroot} -type f \( -name '*.so' -o -name '*.so.[0-9]*' \) -exec chmod 755 {} +

%check
ANYVERBS_SOFT=on %{buildroot}%{private}/bin/ibv_devices | grep soft0

%post system -p /sbin/ldconfig

%postun system -p /sbin/ldconfig

%files
%license COPYING
%doc docs/*.md docs/*.svg
%{_bindir}/anyverbs
%{private}
%exclude %{private}/lib/*.a
%exclude %{private}/lib/libibverbs.so
%exclude %{private}/lib/librdmacm.so
%exclude %{private}/lib/pkgconfig
%{_prefix}/lib/systemd/system/anyverbs-lend.*
%{_datadir}/bash-completion
%{_mandir}/man1/*
%{_mandir}/man7/*

%files devel
%doc examples/*.c
%{_includedir}/anyverbs
%{_libdir}/cmake/anyverbs
%{_libdir}/pkgconfig/anyverbs.pc
%{private}/lib/*.a
%{private}/lib/libibverbs.so
%{private}/lib/librdmacm.so
%{private}/lib/pkgconfig
%{_mandir}/man3/*

%files system
%license COPYING
%{_libdir}/anyverbs-system
%{_sysconfdir}/ld.so.conf.d/00-anyverbs.conf

%changelog
* Fri Dec 25 2026 The anyverbs contributors <maintainers@anyverbs.invalid> - 0.2.0-1
- Devices without a provider of ours go through rdma-core's libibverbs.
- anyverbs-system keeps libibverbs installed, and comes ahead of it.
- anyverbs run has --check, --like, --devices, --hosts and --share-memory.
- New commands: anyverbs lend, on and sweep.

* Fri Dec 25 2026 The anyverbs contributors <maintainers@anyverbs.invalid> - 0.1.0-1
- First release.
