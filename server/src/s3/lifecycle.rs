//! Lifecycle rules that expire names or abort uploads after some days, by prefix.

use http::StatusCode;
use quern_service::lifecycle::{self, Rule};
use s3s::{S3Response, S3Result, dto::*, s3_error};

use super::{call::Call, error};

const MAX_RULES: usize = 1000;

fn from_dto(rule: LifecycleRule) -> S3Result<Rule> {
    let (filter, expiration) = (rule.filter.unwrap_or_default(), rule.expiration.unwrap_or_default());
    let asks_for_more = filter != LifecycleRuleFilter { prefix: filter.prefix.clone(), ..Default::default() }
        || expiration.date.is_some()
        || expiration.expired_object_delete_marker == Some(true)
        || rule.noncurrent_version_expiration.is_some()
        || rule.noncurrent_version_transitions.is_some()
        || rule.transitions.is_some();
    if asks_for_more {
        return Err(s3_error!(
            NotImplemented,
            "a rule may have only a Prefix, Expiration with Days, and AbortIncompleteMultipartUpload"
        ));
    }
    let days = |days: Option<i32>| {
        let positive = days.map(|days| u32::try_from(days).ok().filter(|&days| days > 0));
        positive
            .map(|days| days.ok_or_else(|| s3_error!(InvalidArgument, "a number of days is above zero")))
            .transpose()
    };
    let abort_days = days(rule.abort_incomplete_multipart_upload.and_then(|it| it.days_after_initiation))?;
    let expire_days = days(expiration.days)?;
    let is_enabled = rule.status.as_str() == ExpirationStatus::ENABLED;
    if !(is_enabled || rule.status.as_str() == ExpirationStatus::DISABLED)
        || (rule.prefix.is_some() && filter.prefix.is_some())
    {
        return Err(s3_error!(MalformedXML, "a rule is Enabled or Disabled, and has at most one Prefix"));
    } else if expire_days.or(abort_days).is_none() {
        return Err(s3_error!(InvalidRequest, "a rule needs Days or DaysAfterInitiation"));
    }
    Ok(Rule {
        id: rule.id,
        prefix: filter.prefix.or(rule.prefix).unwrap_or_default(),
        is_enabled,
        expire_days,
        abort_days,
    })
}

fn to_dto(Rule { id, prefix, is_enabled, expire_days, abort_days }: Rule) -> LifecycleRule {
    let [expire_days, abort_days] = [expire_days, abort_days].map(|days| days.map(u32::cast_signed));
    LifecycleRule {
        id,
        status: ExpirationStatus::from_static(if is_enabled {
            ExpirationStatus::ENABLED
        } else {
            ExpirationStatus::DISABLED
        }),
        filter: Some(LifecycleRuleFilter { prefix: Some(prefix), ..Default::default() }),
        expiration: expire_days.map(|days| LifecycleExpiration { days: Some(days), ..Default::default() }),
        abort_incomplete_multipart_upload: abort_days
            .map(|days| AbortIncompleteMultipartUpload { days_after_initiation: Some(days) }),
        noncurrent_version_expiration: None,
        noncurrent_version_transitions: None,
        prefix: None,
        transitions: None,
    }
}

pub async fn get(
    call: Call,
    input: GetBucketLifecycleConfigurationInput,
) -> S3Result<S3Response<GetBucketLifecycleConfigurationOutput>> {
    let rules = match call.write(&input.bucket) {
        Ok(bucket) => lifecycle::get(&bucket).await,
        Err(_) => lifecycle::get(&call.read(&input.bucket)?).await,
    };
    let rules = Vec::from_iter(rules.map_err(error::of_service)?.into_iter().map(to_dto));
    if rules.is_empty() {
        return Err(error::custom(
            StatusCode::NOT_FOUND,
            "NoSuchLifecycleConfiguration",
            "the bucket has no rules",
        ));
    }
    Ok(S3Response::new(GetBucketLifecycleConfigurationOutput { rules: Some(rules), ..Default::default() }))
}

pub async fn put(
    call: Call,
    input: PutBucketLifecycleConfigurationInput,
) -> S3Result<S3Response<PutBucketLifecycleConfigurationOutput>> {
    let (bucket, rules) =
        (call.write(&input.bucket)?, input.lifecycle_configuration.unwrap_or_default().rules);
    if !(1..=MAX_RULES).contains(&rules.len()) {
        return Err(s3_error!(MalformedXML, "give 1 to {MAX_RULES} rules"));
    } else if call.body.has_bare_text_in("Filter") {
        return Err(s3_error!(MalformedXML, "a Filter has its text in a Prefix"));
    }
    let rules = rules.into_iter().map(from_dto).collect::<S3Result<Vec<_>>>()?;
    lifecycle::set(&bucket, &rules).await.map_err(error::of_service)?;
    Ok(S3Response::new(Default::default()))
}

pub async fn delete(
    call: Call,
    input: DeleteBucketLifecycleInput,
) -> S3Result<S3Response<DeleteBucketLifecycleOutput>> {
    lifecycle::set(&call.write(&input.bucket)?, &[]).await.map_err(error::of_service)?;
    Ok(S3Response::new(Default::default()))
}
