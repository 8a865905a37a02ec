// SPDX-License-Identifier: BSD-2-Clause
/* Checks of what is not one port's: modules, nodes, providers, limits and sandboxes. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/membarrier.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "providers/soft/abi/fault_setting.h"

#include <rdma/rdma_cma.h>

#include "util/lend_client.h"

#include "doctor.h"

#define CM_NODE "/dev/infiniband/rdma_cm"
#define OPEN_THE_NODES                               \
	"chmod 666 /dev/infiniband/uverbs* " CM_NODE \
	", or join their group; a udev rule makes it last"
/* MPI and storage servers pin this much as a matter of course. */
#define AMPLE_MEMLOCK (UINT64_C(1) << 30)

struct discovery {
	const char *only;
	int count;
};

static void report_problem(const struct anyverbs_problem *problem, void *argument)
{
	static const struct {
		const char *check;
		const char *fix;
	} kinds[] = {
		[ANYVERBS_PROBLEM_NO_MODULE] = { "module", "modprobe ib_uverbs" },
		[ANYVERBS_PROBLEM_NO_NODE] = { "node",
					       "give a container --device=/dev/infiniband; on a "
					       "host, reload ib_uverbs or make the node" },
		[ANYVERBS_PROBLEM_NO_PERMISSION] = { "permission", OPEN_THE_NODES },
		[ANYVERBS_PROBLEM_NO_PROVIDER] = { "provider",
						   "install rdma-core's libibverbs and providers; "
						   "or install a provider at one of those paths, "
						   "or "
						   "add its folder to ANYVERBS_PROVIDER_PATH" },
		[ANYVERBS_PROBLEM_BAD_PROVIDER] = { "provider", "reinstall that provider or "
								"library, or remove the file" },
	};
	struct discovery *discovery = argument;

	if (discovery->only && problem->device[0] && strcmp(discovery->only, problem->device) != 0)
		return;
	discovery->count += !!problem->device[0];
	subject(problem->device[0] ? problem->device : "machine");
	finding(problem->device[0] ? LEVEL_FAILURE : LEVEL_WARNING, kinds[problem->kind].check,
		kinds[problem->kind].fix, "%s", problem->reason);
}

int check_discovery(const char *only)
{
	struct discovery discovery = { only, 0 };

	if (anyverbs_list_problems(report_problem, &discovery) < 0)
		finding(LEVEL_FAILURE, "devices", "", "%s", anyverbs_last_error());
	subject("machine");
	return discovery.count;
}

/* These cards work as plain network interfaces until a second module is loaded. */
void check_idle_cards(void)
{
	static const char *const modules[][2] = {
		{ "mlx5_core", "mlx5_ib" },
		{ "mlx4_core", "mlx4_ib" },
	};
	const char *sysfs = getenv("SYSFS_PATH") ?: "/sys";

	for (size_t i = 0; i < ARRAY_SIZE(modules); i++) {
		glob_t cards;

		if (!access(text_of("%s/module/%s", sysfs, modules[i][1]).text, F_OK) ||
		    glob(text_of("%s/bus/pci/drivers/%s/*:*", sysfs, modules[i][0]).text, 0, NULL,
			 &cards))
			continue;
		finding(LEVEL_WARNING, "module", text_of("modprobe %s", modules[i][1]).text,
			"the card at %s has the driver %s, but is no RDMA device without %s",
			strrchr(cards.gl_pathv[0], '/') + 1, modules[i][0], modules[i][1]);
		globfree(&cards);
	}
}

static void check_connection_manager(void)
{
	static const char effect[] = "programs that use librdmacm cannot connect";
	int fd = open(CM_NODE, O_RDWR | O_CLOEXEC), error = errno;

	if (fd >= 0) {
		close(fd);
		finding(LEVEL_OK, "cm", "", "%s opens", CM_NODE);
	} else if (access("/sys/class/misc/rdma_cm", F_OK)) {
		finding(LEVEL_WARNING, "cm", "modprobe rdma_ucm",
			"the module rdma_ucm is not loaded, so %s", effect);
	} else {
		finding(LEVEL_WARNING, "cm",
			error == EACCES ? OPEN_THE_NODES : "give a container --device=" CM_NODE,
			"%s does not open (%s), so %s", CM_NODE, strerror(error), effect);
	}
}

static void check_relay(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();

	if (channel)
		finding(LEVEL_OK, "cm", "", "the lender relays the connection manager");
	else
		finding(LEVEL_WARNING, "cm", "", "%s", anyverbs_last_error());
	rdma_destroy_event_channel(channel);
}

void check_kernel_services(void)
{
	struct rlimit limit = { 0 };

	if (lend_setting())
		check_relay();
	else
		check_connection_manager();
	getrlimit(RLIMIT_MEMLOCK, &limit);
	if (limit.rlim_cur == RLIM_INFINITY) {
		finding(LEVEL_OK, "memlock", "", "RLIMIT_MEMLOCK is unlimited");
		return;
	}
	finding(limit.rlim_cur < AMPLE_MEMLOCK ? LEVEL_WARNING : LEVEL_NOTE, "memlock",
		limit.rlim_max == RLIM_INFINITY
			? "ulimit -l unlimited"
			: "raise it with \"* - memlock unlimited\" in /etc/security/limits.conf, "
			  "a unit's LimitMEMLOCK=infinity, or a container's --ulimit memlock=-1",
		"RLIMIT_MEMLOCK lets a process without CAP_IPC_LOCK register %llu KiB",
		(unsigned long long)limit.rlim_cur >> 10);
}

/* These reach for the parent, which Yama guards as it would any process but a descendant. */
static void probe_mapping(const void *fd)
{
	struct anyverbs_text path = text_of("/proc/%d/fd/%d", getppid(), *(const int *)fd);

	if (open(path.text, O_RDWR) < 0)
		probe_fail("%s does not open: %s", path.text, strerror(errno));
}

static void probe_copying(const void *unused)
{
	static char word[8];
	struct iovec place = { word, sizeof(word) };

	if (process_vm_readv(getppid(), &place, 1, &place, 1, 0) < 0)
		probe_fail("process_vm_readv(): %s", strerror(errno));
	if (process_vm_writev(getppid(), &place, 1, &place, 1, 0) < 0)
		probe_fail("process_vm_writev(): %s", strerror(errno));
}

static void probe_barrier(const void *unused)
{
	if (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0))
		probe_fail("membarrier(): %s", strerror(errno));
}

static bool yama_restricts(void)
{
	FILE *file = fopen("/proc/sys/kernel/yama/ptrace_scope", "re");
	bool restricts = file && fgetc(file) != '0';

	if (file)
		fclose(file);
	return restricts;
}

static void report_way(const char *check, const char *way, const char *refusal, const char *fix)
{
	if (*refusal)
		finding(LEVEL_WARNING, check, fix, "it is slower, since it cannot %s: %s", way,
			refusal);
	else
		finding(LEVEL_OK, check, "", "it can %s", way);
}

static void check_direct_ways(void)
{
	const char *direct = getenv("ANYVERBS_SOFT_DIRECT");
	int fd;

	if (direct && !strcasecmp(direct, "off")) {
		report_way("direct", "reach a peer's memory", "ANYVERBS_SOFT_DIRECT is off",
			   "unset ANYVERBS_SOFT_DIRECT");
		return;
	}
	fd = memfd_create("anyverbs-doctor", MFD_CLOEXEC);
	report_way("mapping", "map a peer's shared memory", probe_run(probe_mapping, &fd).text,
		   "mount /proc for this PID namespace, and use no set-user-id program");
	if (fd >= 0)
		close(fd);
	report_way("copying", "copy to and from a peer's private memory",
		   probe_run(probe_copying, NULL).text,
		   yama_restricts() ? "sysctl kernel.yama.ptrace_scope=0, which lets any process "
				      "read the others of its user"
				    : "allow both calls in the seccomp profile");
}

void check_soft_ways(void)
{
	const char *faults = getenv(FAULT_VARIABLE);
	static bool checked;

	/* They are the same for every software device. */
	if (checked)
		return;
	checked = true;
	if (faults && *faults)
		finding(LEVEL_WARNING, "faults", "unset " FAULT_VARIABLE,
			"the environment injects faults: %s", faults);
	check_direct_ways();
	report_way("barrier", "post and poll without atomic instructions",
		   probe_run(probe_barrier, NULL).text, "allow the call in the seccomp profile");
}
