//! An administrator's client for the API server, in plain JSON. Its methods panic when the server refuses.

use anyhow::{Result, ensure};
use arm_simulator::{certificates::Certificates, json::Json};
use http::Method;
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Kubernetes {
    http: reqwest::Client,
    url: String,
    token: String,
}

impl Kubernetes {
    pub(super) fn new(url: String, token: &str) -> Result<Self> {
        Ok(Self {
            http: Certificates::shared().client()?,
            url,
            token: token.into(),
        })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    /// A kubeconfig for the holder of `token`.
    pub fn kubeconfig(&self, token: &str) -> Value {
        use base64::Engine;
        let authority =
            base64::engine::general_purpose::STANDARD.encode(&Certificates::shared().authority);
        json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": self.url, "certificate-authority-data": authority}}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        })
    }

    fn builder(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.http
            .request(method, format!("{}{path}", self.url))
            .bearer_auth(&self.token)
    }

    pub(super) async fn is_up(&self, path: &str) -> bool {
        self.builder(Method::GET, path)
            .send()
            .await
            .is_ok_and(|response| response.status().is_success())
    }

    pub(super) async fn list_metadata(&self, path: &str) -> Result<Vec<Value>> {
        let accept = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
        let response = self
            .builder(Method::GET, path)
            .header("accept", accept)
            .send()
            .await?
            .error_for_status()?;
        Ok(response.json::<Value>().await?["items"].items().to_vec())
    }

    /// `None` for 404, and an error for any other refusal. A PATCH is a JSON merge patch.
    pub async fn request(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Option<Value>> {
        let kind = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let mut request = self.builder(method.clone(), path);
        if let Some(body) = body {
            request = request.header("content-type", kind).body(body.to_string());
        }
        let response = request.send().await?;
        let (status, text) = (response.status(), response.text().await?);
        if status == 404 {
            return Ok(None);
        }
        ensure!(status.is_success(), "{method} {path}: {status}: {text}");
        Ok(Some(text.parse()?))
    }

    async fn request_or_panic(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Option<Value> {
        self.request(method, path, body)
            .await
            .unwrap_or_else(|error| panic!("{error:#}"))
    }

    pub async fn find(&self, path: &str) -> Option<Value> {
        self.request_or_panic(Method::GET, path, None).await
    }

    pub async fn get(&self, path: &str) -> Value {
        self.find(path)
            .await
            .unwrap_or_else(|| panic!("{path} does not exist"))
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        match self.get(path).await["items"].take() {
            Value::Array(items) => items,
            _ => Vec::new(),
        }
    }

    /// Posts an object to a collection.
    pub async fn create(&self, path: &str, object: &Value) -> Value {
        self.request_or_panic(Method::POST, path, Some(object))
            .await
            .unwrap_or_else(|| panic!("{path} does not exist"))
    }

    pub async fn patch(&self, path: &str, patch: &Value) -> Value {
        self.request_or_panic(Method::PATCH, path, Some(patch))
            .await
            .unwrap_or_else(|| panic!("{path} does not exist"))
    }

    /// Creates an object in a collection, or applies it as a merge patch to the one of its name.
    pub async fn create_or_patch(&self, collection: &str, object: &Value) {
        let path = format!("{collection}/{}", object["metadata"]["name"].text());
        match self.find(&path).await {
            Some(_) => self.patch(&path, object).await,
            None => self.create(collection, object).await,
        };
    }

    /// Does nothing if the object does not exist.
    pub async fn delete(&self, path: &str) {
        self.request_or_panic(Method::DELETE, path, None).await;
    }

    /// A token for an existing service account, to run something with that account's rights.
    pub async fn service_account_token(&self, namespace: &str, name: &str) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        self.create(&path, &json!({"spec": {}})).await["status"]["token"]
            .text()
            .into()
    }
}
