"""Recording, containing and replaying an agent."""
