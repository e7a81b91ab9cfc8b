//! `POST /v1/jobs`, which takes a spec, or a job file as users write it. For a file, it takes the
//! steps of `orch run` with the caller's rights.

use axum::{
    Json,
    body::Bytes,
    extract::{FromRequest, Request},
};
use orch_api::{
    Accepted, ChangeQueue, SecretQuery, SecretValue, SubmissionOrder, Submissions, SubmitJob,
    SubmitQuery, Submitted,
};
use orch_client::{
    ClientError,
    files::{self, Destination, FileError},
};
use orch_core::{Hash, Name, Premise, Refusal, RefusalKind, state::TokenAction};
use orch_jobfile::{Contents, Options};
use serde::{Deserialize, de::IgnoredAny};

use super::{jobs, scheduling, secrets, submissions};
use crate::{
    http::{
        Shared,
        access::{Needs, Scope},
        extract::{Answer, ApiError, Body, Caller, Named, Params, invalid, parse_body, whole_body},
        openapi::{Input, Inputs},
        pools::on_a_fork,
    },
    runtime::refusals,
    security::random,
};

pub(crate) struct Sent(SubmitQuery, Content);

enum Content {
    Spec(SubmitJob),
    File(Bytes),
}

pub(crate) async fn submit(
    node: Shared,
    caller: Caller,
    Sent(query, content): Sent,
) -> Answer<Json<Submitted>> {
    match content {
        Content::File(bytes) => {
            let again = query.again;
            let contents = read(&node, &caller, query, bytes).await?;
            submit_contents(node, caller, contents, again).await.map(Json)
        }
        Content::Spec(mut submission) => {
            let is_elsewhere = query.namespace.is_some_and(|it| it != submission.spec.namespace);
            if is_elsewhere && caller.identity.namespace().is_none() {
                return Err(invalid("the spec has another namespace than the query"));
            }
            submission.again |= query.again;
            let Json(Accepted { seq, job }) = jobs::submit(node, caller, submission).await?;
            Ok(Json(Submitted { seq, job, ..Submitted::default() }))
        }
    }
}

async fn read(
    node: &Shared,
    caller: &Caller,
    query: SubmitQuery,
    bytes: Bytes,
) -> Answer<Contents> {
    let variables = query.var.iter().map(|text| {
        let (name, value) = text.split_once('=').ok_or_else(|| invalid("write var=NAME=VALUE"))?;
        Ok((name.to_owned(), value.to_owned()))
    });
    let variables = variables.collect::<Answer<Vec<_>>>()?;
    // A retry must read as the same job, whatever the file draws at random.
    let seed = caller.key.as_ref().map_or_else(random::bytes, |key| {
        let own = node.key().derive("orch job files' random values, version 1");
        Hash::of(&[&own[..], caller.identity.actor().as_str().as_bytes(), key.as_bytes()].concat())
            .0
    });
    let SubmitQuery { namespace, file, skip_unsupported, .. } = query;
    let mut contents = on_a_fork(move || {
        let random = seed.first_chunk().copied().map(u128::from_le_bytes);
        let options = Options { variables, skip_unsupported, random, ..Options::default() };
        orch_jobfile::read_with(file.as_deref().unwrap_or("<body>"), &bytes, &options)
            .map_err(|problems| refusals::invalid(problems.to_string()))
    })
    .await?;
    // A token's namespace stands in for the default one alone.
    let named = contents.jobs.iter().map(|job| &job.namespace);
    for named in named.filter(|it| **it != Name::DEFAULT) {
        caller.identity.check_namespace(named)?;
    }
    namespace.iter().for_each(|namespace| contents.move_to(namespace));
    Ok(contents)
}

async fn submit_contents(
    node: Shared,
    caller: Caller,
    contents: Contents,
    again: bool,
) -> Answer<Submitted> {
    if caller.premise.if_version.is_some() && contents.jobs.len() != 1 {
        return Err(invalid("only a file of one job can name the version that it expects"));
    }
    let premise = Premise { if_version: None, ..caller.premise };
    let own = OwnServer(node.clone(), Caller { key: None, premise, ..caller.clone() });
    let turns = files::turns(&own, &contents, again).await.map_err(refusal_of)?;
    let submissions = Vec::from_iter(turns.into_iter().map(|turn| {
        let spec = &contents.jobs[turn.position];
        let uncounted = contents.uncounted_in(spec);
        SubmitJob { after: turn.after, uncounted, ..SubmitJob::new(spec.clone(), again) }
    }));

    // Neither a late retry nor a job that is refused may change a secret.
    let (fold, mut is_retry) = (node.committed(), false);
    if let Some(first) = submissions.first() {
        let request = caller.request(first.clone().into())?;
        is_retry = request.stamp().is_some_and(|stamp| fold.state.request(&stamp.key).is_some());
        if !is_retry && caller.premise != Premise::default() {
            orch_projections::check_premise(&fold.state, &request)?;
        }
    }
    if !is_retry {
        files::store(&own, &contents, &drop::<String>).await.map_err(refusal_of)?;
    }

    let remarks = contents.warnings.iter().chain(&contents.dropped);
    let mut submitted =
        Submitted { warnings: remarks.map(ToString::to_string).collect(), ..Submitted::default() };
    for (turn, submission) in submissions.into_iter().enumerate() {
        // No header has a line break, so these are nobody's own keys.
        let key =
            caller.key.clone().map(|key| if turn == 0 { key } else { format!("{key}\n{turn}") });
        let caller = Caller { key, ..caller.clone() };
        let Json(accepted) = jobs::submit_whole(node.clone(), caller, submission).await?;
        submitted.seq = submitted.seq.or(accepted.seq);
        submitted.jobs.extend(accepted.job);
    }
    submitted.job = submitted.jobs.first().cloned();
    Ok(submitted)
}

fn refusal_of(error: FileError) -> Refusal {
    match &error {
        FileError::Request(_, cause) => Refusal::new(
            cause.refusal().unwrap_or(RefusalKind::Unavailable),
            format!("{error}: {cause}"),
        ),
        FileError::Invalid(_) => Refusal::new(RefusalKind::Invalid, error.to_string()),
        FileError::KeyPair(_) => Refusal::new(RefusalKind::Conflict, error.to_string()),
    }
}

/// This server, as the caller may use it.
struct OwnServer(Shared, Caller);

impl OwnServer {
    fn check_secrets(&self, namespace: &Name) -> Result<(), Refusal> {
        let needs = Needs { action: Some(TokenAction::Secrets), scope: Scope::AllJobs };
        self.1.identity.check_needs(needs, None)?;
        self.1.identity.check_namespace(namespace)
    }
}

fn unwrapped<T>(answer: Answer<Json<T>>) -> Result<T, ClientError> {
    answer.map(|json| json.0).map_err(|ApiError(refusal)| refusal.into())
}

impl Destination for OwnServer {
    async fn check_submissions(&self, all: &Submissions) -> Result<SubmissionOrder, ClientError> {
        let all = submissions::Set(all.clone());
        unwrapped(submissions::check(self.0.clone(), self.1.clone(), all).await)
    }

    async fn change_queue(
        &self,
        name: &Name,
        change: &ChangeQueue,
    ) -> Result<Accepted, ClientError> {
        self.1.identity.check_needs(Needs::default(), None)?;
        let (name, change) = (Named(name.clone()), Body(change.clone()));
        unwrapped(scheduling::change_queue(self.0.clone(), self.1.clone(), name, change).await)
    }

    async fn secret_names(&self, namespace: &Name) -> Result<Vec<Name>, ClientError> {
        self.check_secrets(namespace)?;
        self.0.catch_up_for_read().await;
        let fold = self.0.committed();
        let secrets = fold.state.secrets_of(namespace).map(orch_api::SecretSummary::of);
        Ok(secrets.map(|secret| secret.name).collect())
    }

    async fn set_secret(
        &self,
        namespace: &Name,
        name: &Name,
        value: &[u8],
    ) -> Result<Accepted, ClientError> {
        self.check_secrets(namespace)?;
        let query = Params(SecretQuery { namespace: namespace.clone() });
        let (name, value) = (Named(name.clone()), Body(SecretValue::new(value)));
        unwrapped(secrets::set(self.0.clone(), self.1.clone(), name, query, value).await)
    }
}

impl<S: Send + Sync> FromRequest<S> for Sent {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Answer<Self> {
        let query = query_of(request.uri().query().unwrap_or_default())?;
        let bytes = whole_body(request, state).await?;
        let content = match parse_body(&bytes) {
            Ok(submission) => Content::Spec(submission),
            Err(error) if is_meant_as_a_spec(&bytes) => return Err(error),
            Err(_) => Content::File(bytes),
        };
        Ok(Sent(query, content))
    }
}

/// serde_urlencoded cannot gather a parameter that is repeated.
fn query_of(text: &str) -> Answer<SubmitQuery> {
    let bad = |error| invalid(format!("bad query: {error}"));
    let mut pairs: Vec<(String, String)> = serde_urlencoded::from_str(text).map_err(bad)?;
    let var = pairs.extract_if(.., |(name, _)| name == "var").map(|(_, value)| value).collect();
    let rest = serde_urlencoded::to_string(pairs).expect("pairs of text always encode");
    Ok(SubmitQuery { var, ..serde_urlencoded::from_str(&rest).map_err(bad)? })
}

/// Of job files, only Volcano's have a `spec`.
fn is_meant_as_a_spec(bytes: &[u8]) -> bool {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Outline {
        spec: Option<IgnoredAny>,
        api_version: Option<IgnoredAny>,
    }
    serde_json::from_slice::<Outline>(bytes)
        .is_ok_and(|it| it.spec.is_some() && it.api_version.is_none())
}

impl Input for Sent {
    fn describe(inputs: &mut Inputs) {
        inputs.query::<SubmitQuery>();
        Body::<SubmitJob>::describe(inputs);
        inputs.file = Some("A job file in any format that orch reads, of any content type.");
    }
}
