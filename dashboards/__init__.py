"""Streamlit pages that read the store."""
