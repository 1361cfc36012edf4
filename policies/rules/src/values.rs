//! The SDK's objects as CEL values. A field is read only when a rule asks for it.

use std::sync::OnceLock;

use cel::{
    ExecutionError,
    common::{
        traits::{self, Container, Indexer, Iterable, Sizer},
        types::{CelBool, CelInt, CelList, CelString, MAP_TYPE, Type},
        value::{CowVal, StaticVal, Val},
    },
    context::VariableResolver,
};
use poolkeeper_sdk::{Cluster, Labels, Membership, Node, NodeSummary, Service};

use crate::fields::{FieldValue, Kind, Object, PoolFacts};

static OBJECT: Type = Type::new_struct_type("object");
static MAP: Type = MAP_TYPE;

/// What a rule is evaluated on.
pub struct Variables {
    pub cluster: &'static Cluster,
    pub subject: Subject,
}

#[derive(Clone, Copy)]
pub enum Subject {
    Service(&'static Service, &'static [NodeSummary]),
    Node {
        node: &'static Node,
        pool: &'static PoolFacts,
        member: bool,
        proposed: Membership,
    },
}

impl VariableResolver for Variables {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        Some(match (self.subject, name) {
            (_, "cluster") => CowVal::owned(Object::Cluster(self.cluster)),
            (Subject::Service(_, nodes), "nodes") => {
                let nodes = nodes
                    .iter()
                    .map(|node| Box::new(Object::NodeSummary(node)) as Box<dyn Val>);
                CowVal::owned(CelList::from(nodes.collect::<Vec<_>>()))
            }
            (Subject::Service(service, _), "service") => {
                CowVal::owned(Object::Service(service, &[]))
            }
            (Subject::Node { node, .. }, "node") => CowVal::owned(Object::Node(node)),
            (Subject::Node { pool, .. }, "pool") => CowVal::owned(Object::Pool(pool)),
            (Subject::Node { member, .. }, "member") => CowVal::owned(CelBool::from(member)),
            (Subject::Node { proposed, .. }, "proposed") => {
                CowVal::owned(CelString::from(match proposed {
                    Membership::Join => "join",
                    Membership::Leave => "leave",
                    Membership::Keep => "keep",
                }))
            }
            _ => return None,
        })
    }
}

/// Begins the key of a `NoSuchKey` error that `absent` made.
const TEST_MARKER: &str = "\0test:";

/// The error for an absent field or label, carrying the test that the rule should make first. It must be `NoSuchKey`
/// for `has()` and optional values to work, and that error has room for only a string.
fn absent(test: &str) -> ExecutionError {
    ExecutionError::no_such_key(&format!("{TEST_MARKER}{test}"))
}

/// The test that an error from `absent` carries.
pub fn missing_test(error: &ExecutionError) -> Option<&str> {
    match error {
        ExecutionError::NoSuchKey(key) => key.strip_prefix(TEST_MARKER),
        _ => None,
    }
}

fn key_of(value: &dyn Val) -> Result<&str, ExecutionError> {
    let key = value.downcast_ref::<CelString>().map(CelString::inner);
    key.ok_or_else(|| ExecutionError::UnexpectedType {
        got: value.get_type().name().into(),
        want: "string".into(),
    })
}

impl Object {
    fn field(self, key: &dyn Val) -> Result<Box<dyn Val>, ExecutionError> {
        let (kind, name) = (self.kind(), key_of(key)?);
        // An unread machine is an error and not an absent field, so that `has(node.machine)` cannot report it as missing.
        if matches!(self, Self::Node(node) if name == "machine" && node.is_machine_unread()) {
            return Err(ExecutionError::function_error(
                "node.machine",
                "it has not been read from Azure",
            ));
        }
        let field = kind.fields().iter().find(|field| field.name == name);
        let value = field.and_then(|field| value_of((field.read)(self), (kind, field.name)));
        value.ok_or_else(|| absent(&format!("has({}.{name})", kind.name())))
    }
}

fn value_of(fact: FieldValue, origin: (Kind, &'static str)) -> Option<Box<dyn Val>> {
    Some(match fact {
        FieldValue::Absent => return None,
        FieldValue::Bool(value) => Box::new(CelBool::from(value)),
        FieldValue::Int(value) => Box::new(CelInt::from(value)),
        FieldValue::Text(value) => Box::new(CelString::from(value)),
        FieldValue::Object(object) => Box::new(object),
        FieldValue::Labels(labels) => Box::new(LabelMap {
            labels,
            origin,
            keys: OnceLock::new(),
        }),
        FieldValue::List(facts) => {
            let values = facts.into_iter().filter_map(|fact| value_of(fact, origin));
            Box::new(CelList::from(values.collect::<Vec<_>>()))
        }
    })
}

impl Val for Object {
    fn get_type(&self) -> &Type {
        &OBJECT
    }

    fn cel_type() -> &'static Type {
        &OBJECT
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn equals(&self, other: &dyn Val) -> bool {
        other
            .downcast_ref::<Self>()
            .is_some_and(|other| self.is(*other))
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v>
    where
        Self: 'v,
    {
        Box::new(*self)
    }

    fn as_any(&self) -> Option<&dyn std::any::Any> {
        Some(self)
    }
}

impl StaticVal for Object {}

impl Indexer for Object {
    fn get<'b, 'v>(&'b self, key: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        Ok(CowVal::Owned(self.field(key)?))
    }

    fn steal<'v>(self: Box<Self>, key: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        self.field(key)
    }
}

/// Labels or annotations as a map. Building a real one for each node would cost more than the rules do.
#[derive(Clone, Debug)]
struct LabelMap {
    labels: Labels,
    /// The field that it was read from.
    origin: (Kind, &'static str),
    keys: OnceLock<CelList<'static>>,
}

impl LabelMap {
    fn value(&self, key: &dyn Val) -> Result<Box<dyn Val>, ExecutionError> {
        let (key, (kind, field)) = (key_of(key)?, self.origin);
        match self.labels.get(key) {
            Some(value) => Ok(Box::new(CelString::from(value))),
            None => Err(absent(&format!("\"{key}\" in {}.{field}", kind.name()))),
        }
    }
}

impl Val for LabelMap {
    fn get_type(&self) -> &Type {
        &MAP
    }

    fn cel_type() -> &'static Type {
        &MAP
    }

    fn as_container(&self) -> Option<&dyn Container> {
        Some(self)
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        Some(self)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v>
    where
        Self: 'v,
    {
        Box::new(self.clone())
    }
}

impl Container for LabelMap {
    fn contains(&self, key: &dyn Val) -> Result<bool, ExecutionError> {
        Ok(self.labels.has(key_of(key)?))
    }
}

impl Sizer for LabelMap {
    fn size(&self) -> CelInt {
        (self.labels.iter().count() as i64).into()
    }
}

impl Indexer for LabelMap {
    fn get<'b, 'v>(&'b self, key: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        Ok(CowVal::Owned(self.value(key)?))
    }

    fn steal<'v>(self: Box<Self>, key: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        self.value(key)
    }
}

impl Iterable for LabelMap {
    fn iter<'b, 'v>(&'b self) -> Box<dyn traits::Iterator<'b, 'v> + 'b>
    where
        Self: 'v,
    {
        let keys = self.keys.get_or_init(|| {
            let keys = self
                .labels
                .iter()
                .map(|(key, _)| Box::new(CelString::from(key)) as Box<dyn Val>);
            keys.collect::<Vec<_>>().into()
        });
        keys.iter()
    }
}
