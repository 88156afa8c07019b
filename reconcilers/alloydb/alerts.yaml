groups:
  - name: pilothouse-alloydb
    rules:
      - alert: PilothouseDatabaseNotBackedUp
        expr: >-
          max by (namespace, exported_namespace, name, reason)
          (pilothouse_alloydb_restorable{reason=~"BackupFailed|BackupOverdue|CannotTell"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "AlloyDBCluster {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.name }} has no recent backup that we know of: {{ $labels.reason }}."
          action: Read its condition Restorable, and take a backup with an AlloyDBBackup.
