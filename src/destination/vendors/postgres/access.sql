-- Default privileges may have given the successor what was revoked from the original.
SELECT format('REVOKE ALL ON %s FROM %s', CAST(next.oid AS regclass),
        COALESCE(CAST(CAST(NULLIF(acl.grantee, 0) AS regrole) AS text), 'PUBLIC')) AS statement, 1 AS step
    FROM own, next, aclexplode(next.relacl) AS acl WHERE acl.grantee <> next.relowner
UNION SELECT format('GRANT %s ON %s TO %s%s', acl.privilege_type, CAST(next.oid AS regclass),
        COALESCE(CAST(CAST(NULLIF(acl.grantee, 0) AS regrole) AS text), 'PUBLIC'),
        CASE WHEN acl.is_grantable THEN ' WITH GRANT OPTION' END), 4
    FROM own, next, aclexplode(own.relacl) AS acl WHERE acl.grantee <> own.relowner
UNION SELECT format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', CAST(next.oid AS regclass)), 2
    FROM own, next WHERE own.relrowsecurity
UNION SELECT format('ALTER TABLE %s OWNER TO %s', CAST(next.oid AS regclass), CAST(own.relowner AS regrole)), 3
    FROM own, next WHERE own.relowner <> next.relowner
UNION SELECT format('COMMENT ON %s %s IS %L', CASE own.relkind WHEN 'v' THEN 'VIEW' ELSE 'TABLE' END,
        CAST(next.oid AS regclass), obj_description(own.oid, 'pg_class')), 2
    FROM own, next WHERE obj_description(own.oid, 'pg_class') IS NOT NULL
