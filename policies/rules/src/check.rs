//! Finds the mistakes in an expression that would otherwise show only on some node or Service. The `cel` crate has no
//! type checker.

use cel::{
    Env, IdedExpr,
    common::{
        ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators as op},
        types,
    },
};

use crate::{
    condition::Scope,
    fields::{Kind, Shape},
};

/// A line and a column, and what is wrong there.
type Mistake = ((isize, isize), String);

pub struct Checker<'a> {
    env: &'a Env,
    scope: Scope,
    source: &'a str,
    /// Where the last name that was met begins. The parser gives no positions, so names are looked up in the source.
    position: usize,
    variables: Vec<(&'a str, Shape)>,
    pub reads_clock: bool,
}

impl<'a> Checker<'a> {
    pub fn new(env: &'a Env, scope: Scope, source: &'a str) -> Self {
        let mut variables = match scope {
            Scope::Members => vec![
                ("node", Shape::Of(Kind::Node)),
                ("pool", Shape::Of(Kind::Pool)),
                ("member", Shape::Bool),
                ("proposed", Shape::Text),
            ],
            Scope::Services => vec![
                ("service", Shape::Of(Kind::Service)),
                ("nodes", Shape::List(&Shape::Of(Kind::NodeSummary))),
            ],
        };
        variables.push(("cluster", Shape::Of(Kind::Cluster)));
        Self {
            env,
            scope,
            source,
            position: 0,
            variables,
            reads_clock: false,
        }
    }

    pub fn check(&mut self, expression: &'a IdedExpr) -> Result<(), Mistake> {
        match self.shape(expression)? {
            Shape::Bool => Ok(()),
            other => {
                let problem = format!(
                    "the result is {}, and must be true or false; compare it with something",
                    describe(other)
                );
                Err(((1, 1), problem))
            }
        }
    }

    /// Moves `position` to the next place where the source has this name.
    fn advance_to(&mut self, name: &str) {
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        let mut places = self.source.match_indices(name).map(|(at, _)| at);
        let next = places.find(|at| {
            *at >= self.position
                && !self.source[..*at].ends_with(is_word)
                && !self.source[at + name.len()..].starts_with(is_word)
        });
        self.position = next.unwrap_or(self.position);
    }

    fn mistake<T>(&self, problem: String) -> Result<T, Mistake> {
        let lines = self.source[..self.position].split('\n');
        let (line, last) = lines.enumerate().last().unwrap_or_default();
        Err((
            (line as isize + 1, last.chars().count() as isize + 1),
            problem,
        ))
    }

    fn shape(&mut self, expression: &'a IdedExpr) -> Result<Shape, Mistake> {
        Ok(match &expression.expr {
            Expr::Literal(LiteralValue::Boolean(_)) => Shape::Bool,
            Expr::Literal(LiteralValue::Int(_)) => Shape::Int,
            Expr::Literal(LiteralValue::String(_)) => Shape::Text,
            Expr::Literal(LiteralValue::Null) => {
                return self.mistake(
                    "nothing is ever null; test for a field with has(), and for a key with `in`"
                        .into(),
                );
            }
            Expr::Literal(_) => Shape::Unknown,
            Expr::Ident(name) => self.variable(name)?,
            Expr::Select(select) => {
                let operand = self.shape(&select.operand)?;
                let shape = self.field(operand, &select.field)?;
                if select.test { Shape::Bool } else { shape }
            }
            Expr::Call(call) => self.call(call)?,
            Expr::Comprehension(comprehension) => self.comprehension(comprehension)?,
            Expr::List(list) => {
                let shapes = self.shapes(&list.elements)?;
                let common = shapes
                    .first()
                    .filter(|first| shapes.iter().all(|shape| shape == *first));
                Shape::List(leak(common.copied().unwrap_or(Shape::Unknown)))
            }
            Expr::Map(map) => {
                for entry in &map.entries {
                    if let EntryExpr::MapEntry(entry) = &entry.expr {
                        self.shape(&entry.key)?;
                        self.shape(&entry.value)?;
                    }
                }
                Shape::Unknown
            }
            Expr::Struct(_) | Expr::Unspecified => {
                return self.mistake("a rule cannot make an object".into());
            }
        })
    }

    fn shapes(&mut self, expressions: &'a [IdedExpr]) -> Result<Vec<Shape>, Mistake> {
        expressions.iter().map(|one| self.shape(one)).collect()
    }

    fn variable(&mut self, name: &str) -> Result<Shape, Mistake> {
        self.advance_to(name);
        if let Some((_, shape)) = self.variables.iter().rfind(|(known, _)| *known == name) {
            return Ok(*shape);
        }
        let known = self.variables.iter().map(|(known, _)| *known);
        let known: Vec<_> = known.filter(|known| !known.starts_with('@')).collect();
        self.mistake(format!(
            "there is no variable `{name}`; there are {}, and a string needs quotes",
            known.join(", ")
        ))
    }

    fn field(&mut self, operand: Shape, name: &str) -> Result<Shape, Mistake> {
        self.advance_to(name);
        let kind = match operand {
            Shape::Of(kind) => kind,
            Shape::Map => return Ok(Shape::Text),
            Shape::Unknown => return Ok(Shape::Unknown),
            Shape::Optional(inner) => return self.field(*inner, name).map(optional),
            other => return self.mistake(format!("{} has no field `{name}`", describe(other))),
        };
        if ["endpointNodes", "readyEndpointNodes"].contains(&name) && self.scope == Scope::Services
        {
            return self.mistake("only rules for members see endpoints".into());
        }
        self.reads_clock |= kind == Kind::Cluster && name == "now";
        if let Some(field) = kind.fields().iter().find(|field| field.name == name) {
            return Ok(field.shape);
        }
        let known: Vec<_> = kind.fields().iter().map(|field| field.name).collect();
        self.mistake(format!(
            "{} has no field `{name}`; it has {}",
            kind.name(),
            known.join(", ")
        ))
    }

    fn comprehension(&mut self, each: &'a ComprehensionExpr) -> Result<Shape, Mistake> {
        let element = self.shape(&each.iter_range)?;
        let element = self.element(element)?;
        let start = self.shape(&each.accu_init)?;
        let outer = self.variables.len();
        self.variables
            .extend([(&*each.accu_var, start), (&*each.iter_var, element)]);
        self.variables[outer].1 = self.shape(&each.loop_step)?;
        let result = self.shape(&each.result);
        self.variables.truncate(outer);
        result
    }

    /// What a loop or `in` goes over.
    fn element(&self, collection: Shape) -> Result<Shape, Mistake> {
        match collection {
            Shape::List(element) => Ok(*element),
            Shape::Map => Ok(Shape::Text),
            Shape::Unknown => Ok(Shape::Unknown),
            other => self.mistake(format!("{} is neither a list nor a map", describe(other))),
        }
    }

    fn expect(&self, wanted: Shape, found: Shape) -> Result<(), Mistake> {
        match merged(wanted, found) {
            Some(_) => Ok(()),
            None => self.mistake(format!(
                "{} is used where {} is needed",
                describe(found),
                describe(wanted)
            )),
        }
    }

    /// In CEL, values of different types are unequal, so a rule that compares them would never or always match.
    fn compare(&self, left: Shape, right: Shape) -> Result<Shape, Mistake> {
        match merged(left, right) {
            Some(
                Shape::Bool
                | Shape::Int
                | Shape::Text
                | Shape::List(_)
                | Shape::Optional(_)
                | Shape::Unknown
                | Shape::Of(Kind::Node | Kind::Service),
            ) => Ok(Shape::Bool),
            _ => self.mistake(format!(
                "{} cannot be compared with {}",
                describe(left),
                describe(right)
            )),
        }
    }

    fn call(&mut self, call: &'a CallExpr) -> Result<Shape, Mistake> {
        let name = call.func_name.as_str();
        let target = call
            .target
            .as_ref()
            .map(|target| self.shape(target))
            .transpose()?;
        if name.starts_with(char::is_alphabetic) {
            return self.function(name, target, &call.args);
        }
        let literal = match call.args.last().map(|last| &last.expr) {
            Some(Expr::Literal(LiteralValue::String(text))) => Some(text.inner()),
            _ => None,
        };
        Ok(match (name, &self.shapes(&call.args)?[..]) {
            (op::LOGICAL_AND | op::LOGICAL_OR | op::LOGICAL_NOT, operands) => {
                operands
                    .iter()
                    .try_for_each(|operand| self.expect(Shape::Bool, *operand))?;
                Shape::Bool
            }
            (op::CONDITIONAL, &[condition, then, otherwise]) => {
                self.expect(Shape::Bool, condition)?;
                self.expect(then, otherwise)?;
                merged(then, otherwise).unwrap_or(Shape::Unknown)
            }
            (
                op::EQUALS
                | op::NOT_EQUALS
                | op::LESS
                | op::LESS_EQUALS
                | op::GREATER
                | op::GREATER_EQUALS,
                &[left, right],
            ) => self.compare(left, right)?,
            (op::IN, &[item, collection]) => self.compare(item, self.element(collection)?)?,
            (op::INDEX, &[operand, index]) => self.index(operand, index, literal)?,
            (op::OPT_INDEX | op::OPT_SELECT, &[operand, index]) => {
                optional(self.index(operand, index, literal)?)
            }
            (_, &[left, right]) => {
                self.expect(left, right)?;
                merged(left, right).unwrap_or(Shape::Unknown)
            }
            (_, &[operand]) => operand,
            _ => Shape::Unknown,
        })
    }

    fn index(
        &mut self,
        operand: Shape,
        index: Shape,
        literal: Option<&str>,
    ) -> Result<Shape, Mistake> {
        match (operand, literal) {
            (Shape::Optional(inner), _) => self.index(*inner, index, literal).map(optional),
            (Shape::Of(_), Some(name)) => self.field(operand, name),
            (Shape::Map, _) => self.expect(Shape::Text, index).map(|()| Shape::Text),
            (Shape::List(element), _) => self.expect(Shape::Int, index).map(|()| *element),
            _ => self.element(operand),
        }
    }

    fn function(
        &mut self,
        name: &str,
        target: Option<Shape>,
        arguments: &'a [IdedExpr],
    ) -> Result<Shape, Mistake> {
        self.advance_to(name);
        let Some(function) = self.env.function(name) else {
            return self.mistake(format!("there is no function `{name}`"));
        };
        let shapes: Vec<_> = target.into_iter().chain(self.shapes(arguments)?).collect();
        match (name, &shapes[..]) {
            ("value", &[Shape::Optional(inner)]) => return Ok(*inner),
            ("orValue", &[Shape::Optional(inner), other]) => {
                return self.expect(*inner, other).map(|()| *inner);
            }
            _ => {}
        }
        let fits = function.overloads().any(|overload| {
            overload.is_member_function() == target.is_some()
                && overload.arg_types().len() == shapes.len()
                && (overload.arg_types().zip(&shapes))
                    .all(|(wanted, found)| merged(shape_of(wanted), *found).is_some())
        });
        if fits {
            return Ok(result_of(name));
        }
        let shapes: Vec<_> = shapes.into_iter().map(describe).collect();
        self.mistake(format!(
            "`{name}` cannot be applied in this way to ({})",
            shapes.join(", ")
        ))
    }
}

/// The crate declares the arguments of its functions, but few of their results.
fn result_of(function: &str) -> Shape {
    match function {
        "bool" | "contains" | "containsCIDR" | "containsIP" | "endsWith" | "hasValue"
        | "startsWith" => Shape::Bool,
        _ if function.starts_with("is") => Shape::Bool,
        "family" | "indexOf" | "int" | "lastIndexOf" | "prefixLength" | "size" => Shape::Int,
        "charAt" | "format" | "join" | "lowerAscii" | "replace" | "string" | "substring"
        | "trim" | "upperAscii" => Shape::Text,
        "split" => Shape::List(&Shape::Text),
        _ => Shape::Unknown,
    }
}

fn shape_of(declared: &types::Type) -> Shape {
    match declared.kind() {
        types::Kind::Boolean => Shape::Bool,
        types::Kind::Int => Shape::Int,
        types::Kind::String => Shape::Text,
        types::Kind::Map => Shape::Map,
        types::Kind::List => Shape::List(&Shape::Unknown),
        _ => Shape::Unknown,
    }
}

/// The more exact of two shapes, if one value can have both.
fn merged(one: Shape, other: Shape) -> Option<Shape> {
    match (one, other) {
        (Shape::Unknown, known) | (known, Shape::Unknown) => Some(known),
        (Shape::List(one), Shape::List(other)) => Some(Shape::List(leak(merged(*one, *other)?))),
        _ => (one == other).then_some(one),
    }
}

fn optional(shape: Shape) -> Shape {
    match shape {
        Shape::Optional(_) => shape,
        _ => Shape::Optional(leak(shape)),
    }
}

/// An instance serves one call, so nothing needs freeing.
fn leak(shape: Shape) -> &'static Shape {
    Box::leak(shape.into())
}

fn describe(shape: Shape) -> String {
    match shape {
        Shape::Bool => "a boolean".into(),
        Shape::Int => "an integer".into(),
        Shape::Text => "a string".into(),
        Shape::Map => "a map".into(),
        Shape::List(_) => "a list".into(),
        Shape::Optional(_) => "an optional value".into(),
        Shape::Of(kind) => format!("a {}", kind.name()),
        Shape::Unknown => "of no known type".into(),
    }
}
