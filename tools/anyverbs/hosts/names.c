// SPDX-License-Identifier: BSD-2-Clause
/* The hosts' names, for the resolver and for mpirun. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "cluster.h"

#define NSSWITCH "/etc/nsswitch.conf"
#define NSCD_SOCKET "/var/run/nscd/socket"

static FILE *create(const char *name)
{
	FILE *file = fopen(cluster_path("%s", name).text, "we");

	if (!file)
		err(EXIT_OWN_FAILURE, "cannot make the hosts' file '%s'", name);
	return file;
}

static void cover(const char *target, const char *source)
{
	if (mount(source, target, NULL, MS_BIND, NULL))
		err(EXIT_OWN_FAILURE, "cannot give the hosts their own %s", target);
}

static void finish(FILE *file)
{
	if (fclose(file))
		err(EXIT_OWN_FAILURE, "cannot write the hosts' names");
}

static void write_etc_hosts(void)
{
	FILE *file = create("hosts");

	fputs("127.0.0.1 localhost\n::1 localhost ip6-localhost\n", file);
	for (unsigned int host = 1; host <= hosts_count(); host++)
		fprintf(file, HOST_IPV4 " " HOST_NAME "\n", host, host);
	finish(file);
	cover("/etc/hosts", cluster_path("hosts").text);
}

/* nscd and systemd-resolved would answer from the machine's file, and ask the machine's network. */
static void resolve_from_file_alone(void)
{
	FILE *old = fopen(NSSWITCH, "re"), *file;
	char *line = NULL;
	size_t size = 0;

	if (!access(NSCD_SOCKET, F_OK))
		cover(NSCD_SOCKET, "/dev/null");
	if (!old)
		return;
	file = create("nsswitch.conf");
	fputs("hosts: files\n", file);
	while (getline(&line, &size, old) > 0)
		if (strncmp(line + strspn(line, " \t"), "hosts", strlen("hosts")) != 0)
			fputs(line, file);
	free(line);
	fclose(old);
	finish(file);
	cover(NSSWITCH, cluster_path("nsswitch.conf").text);
}

/* Open MPI takes the launcher's settings with one prefix up to version 4, and then with another. */
static void tell_open_mpi(const char *host_file)
{
	char self[PATH_MAX], shell[PATH_MAX + 16];

	/* It splits this at spaces and colons. PATH leads to us too, but perhaps not first. */
	snprintf(shell, sizeof(shell), "%s on --shell",
		 realpath("/proc/self/exe", self) && !strpbrk(self, " :") ? self : "anyverbs");
	set_variable("OMPI_MCA_plm_rsh_agent", shell);
	set_variable("PRTE_MCA_plm_ssh_agent", shell);
	set_variable("OMPI_MCA_orte_default_hostfile", host_file);
	set_variable("PRTE_MCA_prte_default_hostfile", host_file);
	/* Each host would take all processors for its own, and bind its first rank to the first. */
	setenv("OMPI_MCA_orte_set_default_slots", "1", 0);
	setenv("PRTE_MCA_prte_set_default_slots", "1", 0);
	setenv("OMPI_MCA_hwloc_base_binding_policy", "none", 0);
	setenv("PRTE_MCA_hwloc_default_binding_policy", "none", 0);
	setenv("OMPI_MCA_mpi_yield_when_idle", "1", 0);
}

void names_publish(void)
{
	const struct cluster_path host_file = cluster_path("hostfile");
	FILE *file = create("hostfile");

	for (unsigned int host = 1; host <= hosts_count(); host++)
		fprintf(file, HOST_NAME "\n", host);
	finish(file);
	set_variable("ANYVERBS_HOSTFILE", host_file.text);
	tell_open_mpi(host_file.text);
	write_etc_hosts();
	resolve_from_file_alone();
}
