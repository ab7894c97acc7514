"""What every process needs: settings, logs, the database, the key ring and addresses."""
