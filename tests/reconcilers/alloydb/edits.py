"""For each mutable field: a value that is not the default, and the mask path that it must send."""

KEY = "projects/keys/locations/us-east1/keyRings/ring/cryptoKeys/key"

INSTANCE_EDITS = {
    "annotations": ({"owner": "me"}, "annotations"),
    "displayName": ("Orders", "display_name"),
    "availabilityType": ("ZONAL", "availability_type"),
    "gceZone": ("us-east1-b", "gce_zone"),
    "databaseFlags": ({"work_mem": "8192"}, "database_flags"),
    "machineConfig.cpuCount": (8, "machine_config.cpu_count"),
    "machineConfig.machineType": ("n2-highmem-2", "machine_config.machine_type"),
    "readPoolConfig.nodeCount": (4, "read_pool_config.node_count"),
    "networkConfig.enablePublicIp": (True, "network_config.enable_public_ip"),
    "networkConfig.enableOutboundPublicIp": (True, "network_config.enable_outbound_public_ip"),
    "networkConfig.authorizedExternalNetworks": (
        [{"cidrRange": "203.0.113.0/24"}],
        "network_config.authorized_external_networks",
    ),
    "connectionPoolConfig.enabled": (True, "connection_pool_config.enabled"),
    "connectionPoolConfig.flags": ({"pool_mode": "session"}, "connection_pool_config.flags"),
    "queryInsightsConfig.queryStringLength": (2048, "query_insights_config.query_string_length"),
    "queryInsightsConfig.queryPlansPerMinute": (0, "query_insights_config.query_plans_per_minute"),
    "queryInsightsConfig.recordApplicationTags": (True, "query_insights_config.record_application_tags"),
    "queryInsightsConfig.recordClientAddress": (True, "query_insights_config.record_client_address"),
    "observabilityConfig.enabled": (True, "observability_config.enabled"),
    "observabilityConfig.preserveComments": (True, "observability_config.preserve_comments"),
    "observabilityConfig.trackWaitEvents": (False, "observability_config.track_wait_events"),
    "observabilityConfig.maxQueryStringLength": (2048, "observability_config.max_query_string_length"),
    "observabilityConfig.recordApplicationTags": (True, "observability_config.record_application_tags"),
    "observabilityConfig.queryPlansPerMinute": (100, "observability_config.query_plans_per_minute"),
    "observabilityConfig.trackActiveQueries": (True, "observability_config.track_active_queries"),
    "observabilityConfig.trackClientAddress": (True, "observability_config.track_client_address"),
    "observabilityConfig.assistiveExperiencesEnabled": (
        True,
        "observability_config.assistive_experiences_enabled",
    ),
}
BACKUPS, CONTINUOUS = "automated_backup_policy", "continuous_backup_config"
CLUSTER_EDITS = {
    "displayName": ("Orders", "display_name"),
    "initialUser.user": ("admin", "initial_user"),
    "initialUser.password": ({"value": "second"}, "initial_user"),
    "automatedBackupPolicy.enabled": (True, BACKUPS),
    "automatedBackupPolicy.backupWindow": ("600.0s", BACKUPS),
    "automatedBackupPolicy.labels": ({"tier": "gold"}, BACKUPS),
    "automatedBackupPolicy.encryptionConfig.kmsKeyNameRef": ({"external": KEY}, BACKUPS),
    "automatedBackupPolicy.timeBasedRetention.retentionPeriod": ("86400s", BACKUPS),
    "automatedBackupPolicy.quantityBasedRetention.count": (3, BACKUPS),
    "automatedBackupPolicy.weeklySchedule.daysOfWeek": (["FRIDAY", "MONDAY"], BACKUPS),
    "automatedBackupPolicy.weeklySchedule.startTimes": ([{"hours": 0}], BACKUPS),
    "continuousBackupConfig.enabled": (False, CONTINUOUS),
    "continuousBackupConfig.recoveryWindowDays": (7, CONTINUOUS),
    "continuousBackupConfig.encryptionConfig.kmsKeyNameRef": ({"external": KEY}, CONTINUOUS),
    "maintenanceUpdatePolicy.maintenanceWindows": (
        [{"day": "SUNDAY", "startTime": {"hours": 3}}],
        "maintenance_update_policy",
    ),
}
