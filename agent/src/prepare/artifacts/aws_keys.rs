//! The key with which an object is fetched: the job's, or for a privileged job the agent's.

use std::{env, path::PathBuf};

use orch_core::spec::S3Source;
use reqwest::RequestBuilder;
use serde_json::Value;

use super::download::{Failure, client, failure, text_of};

pub(super) struct Keys {
    pub access: String,
    pub secret: String,
    pub token: Option<String>,
}

impl Keys {
    fn of([access, secret, token]: [Option<String>; 3]) -> Option<Keys> {
        Some(Keys { access: access?, secret: secret?, token })
    }

    /// None if the request is to go unsigned.
    pub(super) async fn find(
        source: &S3Source,
        is_confined: bool,
    ) -> Result<Option<Keys>, Failure> {
        let own = Keys::of(
            [&source.access_key, &source.secret_key, &source.session_token].map(Clone::clone),
        );
        if own.is_some() || is_confined {
            return Ok(own);
        }
        if let Some(profile) = &source.profile {
            let lacking = || Failure::Lasting(format!("the agent has no AWS profile {profile:?}"));
            return in_file(profile).await.map(Some).ok_or_else(lacking);
        }
        let in_env = Keys::of(
            ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"].map(variable),
        );
        let profile = variable("AWS_PROFILE").unwrap_or("default".into());
        match (in_env.or(in_file(&profile).await), variable("AWS_EC2_METADATA_SERVICE_ENDPOINT")) {
            (None, Some(endpoint)) => {
                let found = of_role(endpoint.trim_end_matches('/')).await;
                found.map(Some).map_err(|it| it.within("the instance's role"))
            }
            (found, _) => Ok(found),
        }
    }
}

pub(super) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|it| !it.is_empty())
}

async fn in_file(profile: &str) -> Option<Keys> {
    let usual = || Some(env::home_dir()?.join(".aws/credentials"));
    let path = variable("AWS_SHARED_CREDENTIALS_FILE").map(PathBuf::from).or_else(usual)?;
    let (text, heading) = (tokio::fs::read_to_string(path).await.ok()?, format!("[{profile}]"));
    let lines = text.lines().map(str::trim).skip_while(|line| *line != heading).skip(1);
    let fields =
        lines.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    Keys::of(["aws_access_key_id", "aws_secret_access_key", "aws_session_token"].map(|name| {
        fields.clone().find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().into())
    }))
}

/// From EC2's metadata service, which is asked only where the agent's operator has named it.
async fn of_role(endpoint: &str) -> Result<Keys, Failure> {
    let ask = async |request: RequestBuilder| {
        let reply = request.send().await.and_then(|it| it.error_for_status());
        text_of(reply.map_err(|it| failure("no answer", it))?).await
    };
    let client = client(false, false)?;
    let session = client.put(format!("{endpoint}/latest/api/token"));
    let session = ask(session.header("x-aws-ec2-metadata-token-ttl-seconds", "60")).await?;
    let get = |role: &str| {
        let url = format!("{endpoint}/latest/meta-data/iam/security-credentials/{role}");
        client.get(url).header("x-aws-ec2-metadata-token", session.trim())
    };
    let roles = ask(get("")).await?;
    let found = ask(get(roles.lines().next().unwrap_or_default())).await?;
    let found: Value = serde_json::from_str(&found).unwrap_or_default();
    let keys = Keys::of(
        ["AccessKeyId", "SecretAccessKey", "Token"].map(|it| found[it].as_str().map(Into::into)),
    );
    keys.ok_or_else(|| Failure::lasting("it has no key"))
}
