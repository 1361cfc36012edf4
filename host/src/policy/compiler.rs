//! Compiles a user's component in a child process. Wasmtime promises nothing about the time or memory that compiling
//! takes, and a thread can be neither limited nor stopped.

use std::{
    io::{self, Read, Write},
    path::PathBuf,
    process::{Command, ExitCode, Stdio},
    sync::{Condvar, Mutex, OnceLock, PoisonError, mpsc},
    thread,
    time::Duration,
};

use wasmtime::Engine;

use super::{answers::printable, cache::Cache, sandbox::config};
use crate::input::size;

/// The child's first argument. The others are its limits, in bytes and seconds.
const CHILD: &str = "--compile-component";
/// The child's exit code when it has written why the component is not valid.
const REFUSED: u8 = 3;
const MAX_MEMORY: usize = 1 << 30;
const MAX_TIME: Duration = Duration::from_secs(300);
const THREADS: u64 = 2;
/// More than one, so that a component that takes all its time does not keep the others waiting.
const MAX_CHILDREN: usize = 2;

static INSTALLED: OnceLock<Compiler> = OnceLock::new();

pub struct Compiler {
    /// This very build of `poolkeeper`.
    pub program: PathBuf,
    pub memory: usize,
    pub time: Duration,
}

impl Compiler {
    /// For the start of `main`. In a child it compiles, and returns the exit code. Otherwise it makes this program the
    /// compiler. A program that only links the library, such as a policy's test, compiles in its own process.
    pub fn install() -> Option<ExitCode> {
        let mut arguments = std::env::args_os();
        let name = arguments.next().unwrap_or_default();
        if arguments.next().is_some_and(|first| first == CHILD) {
            let mut limit = || arguments.next()?.to_str()?.parse().ok();
            return Some(run_as_child(limit()?, limit()?).unwrap_or_else(|error| {
                let _ = writeln!(io::stderr(), "{error}");
                ExitCode::FAILURE
            }));
        }
        // This link names the running build even after an upgrade has replaced the file.
        let running = Some(PathBuf::from("/proc/self/exe")).filter(|link| link.exists());
        let program = running.or_else(|| std::env::current_exe().ok());
        INSTALLED.get_or_init(|| Self {
            program: program.unwrap_or(name.into()),
            memory: MAX_MEMORY,
            time: MAX_TIME,
        });
        None
    }

    /// Machine code for the sandbox's engine, or the cause in words for the policy's author.
    pub fn compile(&self, component: &[u8]) -> Result<Vec<u8>, String> {
        let _permit = ChildPermit::wait();
        let broken = |error: io::Error| format!("the compiler cannot run: {error}");
        let mut child = Command::new(&self.program)
            .arg(CHILD)
            .args([self.memory as u64, self.time.as_secs()].map(|limit| limit.to_string()))
            // The environment may hold credentials.
            .env_clear()
            .env("RAYON_NUM_THREADS", THREADS.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(broken)?;
        let (input, output, errors) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (sender, ended) = mpsc::channel();
        let (code, stderr) = thread::scope(|scope| {
            scope.spawn(move || {
                // A child that has stopped reading says why by its exit.
                if let Some(mut input) = input {
                    let _ = input.write_all(component);
                }
                let _ = sender.send(read_all(output));
            });
            let stderr = scope.spawn(|| read_all(errors).unwrap_or_default());
            let code = ended.recv_timeout(self.time).ok();
            if code.is_none() {
                let _ = child.kill();
            }
            (code, stderr.join().unwrap_or_default())
        });
        let status = child.wait().map_err(broken)?;
        let stderr = printable(String::from_utf8_lossy(&stderr).trim());
        const FIX: &str = "make the policy smaller, and split its longest functions";
        match code {
            None => Err(format!("it took more than {:?}; {FIX}", self.time)),
            Some(code) if status.success() => code.map_err(broken),
            Some(_) if status.code() == Some(REFUSED.into()) => Err(stderr),
            Some(_) => Err(format!(
                "the compiler stopped ({status}), as it does when it needs more than {} of memory; {FIX}. It said: {stderr:?}",
                size(self.memory)
            )),
        }
    }
}

/// Only the `poolkeeper` program keeps a cache, so a program that links the library writes nothing to the home.
pub(super) fn machine_code(
    engine: &Engine,
    component: &[u8],
    digest: &str,
    is_built_in: bool,
) -> Result<Vec<u8>, String> {
    let Some(compiler) = INSTALLED.get() else {
        return compile_here(component);
    };
    let (cache, key) = (Cache::open(), Cache::key(engine, digest));
    if let Some(code) = cache.as_ref().and_then(|cache| cache.get(&key)) {
        return Ok(code);
    }
    // Built-in policies are trusted, and must load even where no process can be started.
    let code = match is_built_in {
        true => compile_here(component)?,
        false => compiler.compile(component)?,
    };
    if let Some(Err(error)) = cache.map(|cache| cache.put(&key, &code)) {
        tracing::debug!("cannot keep a compiled policy: {error}");
    }
    Ok(code)
}

/// Compiles in this process. It uses an engine of its own, since an engine keeps its compiler's working memory for good.
fn compile_here(component: &[u8]) -> Result<Vec<u8>, String> {
    // Each compiling thread costs memory, which only a large component repays in time.
    Engine::new(config().parallel_compilation(component.len() > 1 << 20))
        .and_then(|engine| engine.precompile_component(component))
        .map_err(|error| printable(&format!("{error:#}")))
}

/// The whole life of a child: a component on standard input, its machine code on standard output.
fn run_as_child(memory: u64, seconds: u64) -> io::Result<ExitCode> {
    limit_this_process(memory, seconds)?;
    match compile_here(&read_all(Some(io::stdin()))?) {
        Ok(code) => {
            io::stdout().write_all(&code)?;
            io::stdout().flush().map(|()| ExitCode::SUCCESS)
        }
        Err(cause) => write!(io::stderr(), "{cause}").map(|()| REFUSED.into()),
    }
}

#[cfg(target_os = "linux")]
fn limit_this_process(memory: u64, seconds: u64) -> io::Result<()> {
    use rlimit::Resource;
    // If the node runs short of memory, the kernel is to end this process before the controller.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    // The limit on processor time ends a child whose parent was killed.
    for (resource, most) in [
        (Resource::CORE, 0),
        (Resource::DATA, memory),
        (Resource::CPU, THREADS * (seconds + 1)),
    ] {
        let most = most.min(resource.get()?.0);
        resource.set(most, most)?;
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn limit_this_process(_: u64, _: u64) -> io::Result<()> {
    Ok(())
}

fn read_all(pipe: Option<impl Read>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.ok_or(io::ErrorKind::BrokenPipe)?
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The right to run one child.
struct ChildPermit;

static CHILDREN: (Mutex<usize>, Condvar) = (Mutex::new(0), Condvar::new());

impl ChildPermit {
    fn wait() -> Self {
        let running = CHILDREN.0.lock().unwrap_or_else(PoisonError::into_inner);
        let running = CHILDREN.1.wait_while(running, |now| *now == MAX_CHILDREN);
        *running.unwrap_or_else(PoisonError::into_inner) += 1;
        Self
    }
}

impl Drop for ChildPermit {
    fn drop(&mut self) {
        *CHILDREN.0.lock().unwrap_or_else(PoisonError::into_inner) -= 1;
        CHILDREN.1.notify_one();
    }
}
