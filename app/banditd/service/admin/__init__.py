"""What an administrator does: configuring bandits, and moving outcomes and models in and out."""
