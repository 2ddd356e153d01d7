"""What users write and what cuwheels stores, as plain data. Nothing here touches their files."""
