//! One call into a policy. Each has a fresh store, so nothing carries over, and ends within the limits below on fuel,
//! time, memory and output.

use std::{
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use wasmtime::{
    Config, Engine, ResourceLimiter, Store, Trap,
    component::{Component, HasSelf, Linker},
};

use super::{
    answers::printable,
    bindings::{
        Policy, PolicyPre, exports::poolkeeper::policy::hooks::Guest, poolkeeper::policy::host,
    },
    wire,
};
use crate::input::size;

/// About one unit per instruction. The base is enough to start an interpreter.
const BASE_FUEL: u64 = 200_000_000;
const FUEL_PER_INPUT_BYTE: u64 = 500;
/// Fuel ends a runaway policy, and at the same point on every machine. The deadline is for work that fuel undercounts.
const DEADLINE: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(500);
const MAX_MEMORY: usize = 256 << 20;
const MAX_STACK: usize = 512 << 10;
const MAX_OUTPUT: usize = 16 << 20;
const MAX_MEMORIES: usize = 4;
const MAX_TABLES: usize = 16;
const MAX_TABLE_ELEMENTS: usize = 100_000;
/// An interpreter comes as many linked modules.
const MAX_INSTANCES: usize = 128;
const MAX_LOG_LINES: usize = 1000;
const MAX_LOG_BYTES: usize = 256 << 10;
/// How the SDK's panic hook begins its line in the log.
const PANIC_PREFIX: &str = "panicked";

pub fn config() -> Config {
    let mut config = Config::new();
    config
        .consume_fuel(true)
        .epoch_interruption(true)
        .max_wasm_stack(MAX_STACK);
    // The same input gives the same answer on any processor.
    config
        .cranelift_nan_canonicalization(true)
        .relaxed_simd_deterministic(true);
    config
        .wasm_backtrace_max_frames(None)
        .generate_address_map(false)
        .native_unwind_info(false);
    // By default each memory reserves 4 GiB of addresses, which spares the checks of bounds.
    #[cfg(target_os = "linux")]
    if rlimit::Resource::AS
        .get()
        .is_ok_and(|(limit, _)| limit != rlimit::INFINITY)
    {
        config
            .memory_reservation(MAX_MEMORY as u64)
            .memory_guard_size(64 << 10);
    }
    config
}

pub fn engine() -> Result<&'static Engine, String> {
    static ENGINE: LazyLock<Result<Engine, String>> = LazyLock::new(|| {
        let engine = Engine::new(&config()).map_err(|error| format!("{error:#}"))?;
        let ticking = engine.clone();
        let tick = move || {
            loop {
                thread::sleep(TICK);
                ticking.increment_epoch();
            }
        };
        thread::Builder::new()
            .name("policy-clock".into())
            .spawn(tick)
            .map_err(|error| error.to_string())?;
        Ok(engine)
    });
    ENGINE
        .as_ref()
        .map_err(|error| format!("the sandbox cannot start: {error}"))
}

/// What one call used.
#[derive(Default)]
pub struct Usage {
    pub fuel: u64,
    pub memory: usize,
    pub time: Duration,
    pub log: Vec<String>,
}

pub struct Sandbox(PolicyPre<CallState>);

#[derive(Default)]
pub struct CallState {
    memory: usize,
    log: Vec<String>,
    logged_bytes: usize,
}

#[derive(Debug, thiserror::Error)]
enum Overrun {
    #[error("it asked for more than {} of memory", size(MAX_MEMORY))]
    Memory,
    #[error("it asked for a table of more than {MAX_TABLE_ELEMENTS} elements")]
    Table,
    #[error(
        "it flooded the log, which takes {MAX_LOG_LINES} lines or {} a call",
        size(MAX_LOG_BYTES)
    )]
    Log,
}

/// Why a call has no answer, in words for the policy's author.
pub enum CallError {
    /// The hooks' types are not those of the interface. Wasmtime compares them only once there is an instance.
    Mismatch(String),
    Failed(String),
}

impl From<CallError> for String {
    fn from((CallError::Mismatch(cause) | CallError::Failed(cause)): CallError) -> Self {
        cause
    }
}

/// How far a call has come. Several of wasmtime's errors have no public type, and only this tells them apart.
enum Stage {
    Instantiating,
    FindingHooks,
    InHook,
}

impl Sandbox {
    pub fn new(component: &Component) -> wasmtime::Result<Self> {
        let mut linker = Linker::new(component.engine());
        Policy::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
        PolicyPre::new(linker.instantiate_pre(component)?).map(Self)
    }

    pub fn call<T>(
        &self,
        input_bytes: usize,
        hook: impl FnOnce(&Guest, &mut Store<CallState>) -> wasmtime::Result<T>,
    ) -> (Result<T, CallError>, Usage) {
        let started = Instant::now();
        let fuel = BASE_FUEL + FUEL_PER_INPUT_BYTE * input_bytes as u64;
        let mut store = Store::new(self.0.engine(), CallState::default());
        store.limiter(|state| state);
        store.set_hostcall_fuel(MAX_OUTPUT);
        store.set_epoch_deadline((DEADLINE.as_millis() / TICK.as_millis()) as u64 + 1);
        let mut stage = Stage::Instantiating;
        let run = || {
            store.set_fuel(fuel)?;
            let instance = self.0.instance_pre().instantiate(&mut store)?;
            stage = Stage::FindingHooks;
            let policy = Policy::new(&mut store, &instance)?;
            stage = Stage::InHook;
            hook(policy.poolkeeper_policy_hooks(), &mut store)
        };
        let result = run();
        let used = fuel - store.get_fuel().unwrap_or(0);
        let CallState { memory, log, .. } = store.into_data();
        let result = result.map_err(|error| {
            let text = printable(&format!("{error:#}"));
            match (known_cause(&error, fuel, &log), stage) {
                (Some(cause), _) => CallError::Failed(cause),
                (None, Stage::Instantiating) => CallError::Failed(text),
                (None, Stage::FindingHooks) => CallError::Mismatch(text),
                (None, Stage::InHook) => CallError::Failed(format!(
                    "its answer is malformed, or larger than the limit of {} ({text})",
                    size(MAX_OUTPUT)
                )),
            }
        });
        (
            result,
            Usage {
                fuel: used,
                memory,
                time: started.elapsed(),
                log,
            },
        )
    }
}

/// `None` unless the policy trapped or passed a limit.
fn known_cause(error: &wasmtime::Error, fuel: u64, log: &[String]) -> Option<String> {
    if let Some(overrun) = error.downcast_ref::<Overrun>() {
        return Some(overrun.to_string());
    }
    Some(match (error.downcast_ref::<Trap>()?, log.last()) {
        (Trap::OutOfFuel, _) => {
            format!(
                "it ran out of fuel after {fuel} units; look for a loop that never ends, or one over all nodes for each \
                 pool, where `proposed_members` would do"
            )
        }
        (Trap::Interrupt, _) => {
            format!("it ran past the deadline of {} s", DEADLINE.as_secs())
        }
        (Trap::StackOverflow, _) => {
            "it overflowed its stack; look for recursion that never ends".into()
        }
        (Trap::MemoryOutOfBounds, _) => {
            "it reached outside its memory, as after a stack overflow".into()
        }
        (_, Some(line)) if line.starts_with(PANIC_PREFIX) => format!("it {line}"),
        (trap, Some(line)) => format!("it stopped on a {trap}, after logging: {line}"),
        (trap, None) => format!("it stopped on a {trap}"),
    })
}

impl wire::Host for CallState {}

impl host::Host for CallState {
    fn log(&mut self, message: String) -> wasmtime::Result<()> {
        self.logged_bytes += message.len();
        if self.log.len() == MAX_LOG_LINES || self.logged_bytes > MAX_LOG_BYTES {
            return Err(Overrun::Log.into());
        }
        self.log.push(printable(&message));
        Ok(())
    }
}

impl ResourceLimiter for CallState {
    /// The cap is on all memories together.
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let total = self.memory.saturating_add(desired.saturating_sub(current));
        if total > MAX_MEMORY {
            return Err(Overrun::Memory.into());
        }
        self.memory = total;
        Ok(true)
    }

    fn table_growing(
        &mut self,
        _: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        if desired > MAX_TABLE_ELEMENTS {
            Err(Overrun::Table.into())
        } else {
            Ok(true)
        }
    }

    fn instances(&self) -> usize {
        MAX_INSTANCES
    }

    fn tables(&self) -> usize {
        MAX_TABLES
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES
    }
}
