//! Keeps the process's memory close to what it uses.

/// By default glibc gives each thread a heap of its own, where what one thread has freed is of no use to the others,
/// and it learns to keep large buffers instead of returning them. Must be called before any thread is started.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code)]
pub fn tune() {
    // SAFETY: these calls take no pointers, and no other thread is allocating yet.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn tune() {}
