//! The ARM client against the simulator, in-process and under virtual time. No request reaches a socket.

mod operations;
mod quota;
mod requests;
mod sign_in;

use std::{
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use arm_simulator::{Latency, NoReply, Role, Simulator, json::merge};
use async_trait::async_trait;
use bytes::Bytes;
use http::{Method, Request, Response};
use poolkeeper::{
    azure::{Arm, ArmError, Class, Condition, Transport, TransportError, Write, Written},
    config::{self, Environment, Flags},
};
use testkit::prelude::*;
use tokio::time::{Instant, sleep};

const GROUP: &str = "networkSecurityGroups/alpha-nsg";

type Tamper = Box<dyn FnMut(&Request<Bytes>, &mut Response<Bytes>) + Send>;

/// Gives every request to the simulator, whatever host it names.
struct Wire {
    simulator: Mutex<Simulator>,
    requests: Mutex<Vec<Request<Bytes>>>,
    tamper: Mutex<Tamper>,
    delays: Mutex<fastrand::Rng>,
    sign_in_hangs: AtomicBool,
}

#[async_trait]
impl Transport for Wire {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, TransportError> {
        if request.uri().path().ends_with("/token") && self.sign_in_hangs.load(Ordering::Relaxed) {
            return std::future::pending().await;
        }
        // Uneven delays make requests and replies overtake each other.
        let [there, back] =
            [(); 2].map(|()| Duration::from_millis(self.delays.lock().unwrap().u64(1..40)));
        sleep(there).await;
        let mut outcome = self.azure().handle(&request);
        if let Ok(reply) = &mut outcome {
            self.tamper.lock().unwrap()(&request, reply);
        }
        self.requests.lock().unwrap().push(request);
        sleep(back).await;
        match outcome {
            Ok(reply) => Ok(reply),
            Err(NoReply::Reset) => Err(TransportError::Lost("reset".into())),
            Err(NoReply::Hang) => std::future::pending().await,
        }
    }
}

impl Wire {
    fn new() -> Arc<Self> {
        Self::of(Fleet::default().with(Machines::scale_set("pool", 5)))
    }

    fn of(fleet: Fleet) -> Arc<Self> {
        Arc::new(Self {
            simulator: Mutex::new(Simulator::new(fleet.build().unwrap().0, 0)),
            requests: Mutex::default(),
            tamper: Mutex::new(Box::new(|_, _| {})),
            sign_in_hangs: AtomicBool::default(),
            delays: Mutex::new(fastrand::Rng::with_seed(0)),
        })
    }

    fn azure(&self) -> MutexGuard<'_, Simulator> {
        self.simulator.lock().unwrap()
    }

    fn id(&self, path: &str) -> String {
        self.azure().id(path)
    }

    fn instances(&self) -> String {
        self.id("virtualMachineScaleSets/pool") + "/virtualMachines"
    }

    fn tamper(&self, change: impl FnMut(&Request<Bytes>, &mut Response<Bytes>) + Send + 'static) {
        *self.tamper.lock().unwrap() = Box::new(change);
    }

    fn urls(&self) -> Vec<String> {
        self.requests
            .lock()
            .unwrap()
            .iter()
            .map(|request| request.uri().to_string())
            .collect()
    }

    fn count(&self, role: Role) -> usize {
        self.azure()
            .calls
            .iter()
            .filter(|call| call.role == role)
            .count()
    }

    async fn client(self: &Arc<Self>) -> Arm {
        self.client_with(json!({})).await
    }

    async fn client_with(self: &Arc<Self>, patch: Value) -> Arm {
        self.try_client(patch, &Environment::default())
            .await
            .unwrap()
    }

    async fn try_client(
        self: &Arc<Self>,
        patch: Value,
        environment: &Environment,
    ) -> anyhow::Result<Arm> {
        let mut file = self.azure().azure_json();
        merge(&mut file, &patch);
        Arm::with_transport(
            &config::parse(&file.to_string(), &Flags::default(), environment)?,
            self.clone(),
            0,
        )
        .await
    }

    async fn read_group(&self, arm: &Arm) -> Result<Value, ArmError> {
        arm.get(&self.id(GROUP), &[]).await
    }

    async fn create_address(&self, arm: &Arm, name: &str) -> Result<Written, ArmError> {
        let body = json!({
            "location": self.azure().site.location, "sku": {"name": "Standard"},
            "properties": {"publicIPAllocationMethod": "Static"},
        });
        arm.write(Write {
            condition: Condition::Absent,
            ..put(self.id(&format!("publicIPAddresses/{name}")), body)
        })
        .await
    }
}

fn put(path: String, body: Value) -> Write {
    Write {
        method: Method::PUT,
        path,
        body: Some(body),
        condition: Condition::None,
    }
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn reply(status: u16, body: Value) -> Response<Bytes> {
    Response::builder()
        .status(status)
        .body(body.to_string().into())
        .unwrap()
}
