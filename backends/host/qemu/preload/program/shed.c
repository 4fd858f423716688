/*
 * On SIGWINCH, gives back the memory that holds an emulated machine's translated code, which QEMU itself never does.
 *
 * It uses functions that QEMU exports for its modules. With a QEMU that lacks one of them, nothing happens.
 */
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define OPTIONAL __attribute__((weak))
OPTIONAL void *qemu_get_cpu(int index);
OPTIONAL void async_safe_run_on_cpu(void *cpu, void (*work)(void *cpu, void *data), void *data);
OPTIONAL void tb_flush(void *cpu);
OPTIONAL size_t tcg_code_size(void);

/* The first region begins with code that outlasts a flush. */
enum { REGIONS_MAX = 1024, KEPT_BYTES = 16 << 10 };

static struct {
  char *start;
  size_t size;
} regions[REGIONS_MAX];
static int region_count;
static sigset_t signals;

/* Nothing else in QEMU is both written and run. */
int mprotect(void *start, size_t size, int access) {
  if ((access & PROT_WRITE) && (access & PROT_EXEC) && size > KEPT_BYTES && region_count < REGIONS_MAX) {
    regions[region_count].start = start;
    regions[region_count++].size = size;
  }
  return syscall(SYS_mprotect, start, size, access);
}

/* No processor runs meanwhile. */
static void shed(void *cpu, void *unused) {
  (void)unused;
  tb_flush(cpu);
  if (tcg_code_size() > 0) return;
  for (int index = 0; index < region_count; index++) {
    madvise(regions[index].start + KEPT_BYTES, regions[index].size - KEPT_BYTES, MADV_DONTNEED);
  }
  malloc_trim(0);
}

static void *serve(void *unused) {
  for (int number; sigwait(&signals, &number) == 0;) {
    if (region_count > 0 && qemu_get_cpu(0)) async_safe_run_on_cpu(qemu_get_cpu(0), shed, NULL);
  }
  return unused;
}

/* The thread takes none of QEMU's own signals. */
__attribute__((constructor)) static void start(void) {
  if (!qemu_get_cpu || !async_safe_run_on_cpu || !tb_flush || !tcg_code_size) return;
  sigset_t all, before;
  sigfillset(&all);
  sigemptyset(&signals);
  sigaddset(&signals, SIGWINCH);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_create(&(pthread_t){0}, NULL, serve, NULL);
  sigaddset(&before, SIGWINCH);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}
